package controlplane

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Output runs a command to its end. An error carries what the command complained of.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.TrimSpace(complaint.String()))
	}
	return out, nil
}
