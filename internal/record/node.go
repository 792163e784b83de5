package record

import (
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const nodeVersion = 1

// Node tells the CSI node plugin which VM it runs in. A Node without this record is undecided; a record without a zone
// says that the VM has none.
type Node struct {
	Version int `json:"version"`
	// VM is namespace/name in the infra cluster, which is also the CSI node ID.
	VM     string `json:"vm"`
	Region string `json:"region,omitempty"`
	Zone   string `json:"zone,omitempty"`
	// MaxVolumes is 0 unless the VM takes fewer volumes than usual. It has a writer and an annotation of its own.
	MaxVolumes int64 `json:"-"`
}

// ReadNode returns the record of a tenant Node, or nil while it is undecided.
func ReadNode(node metav1.Object) (*Node, error) {
	n, err := read[Node](node, infrav1.NodeAnnotation, nodeVersion)
	if n == nil {
		return nil, err
	}
	if namespace, name, _ := strings.Cut(n.VM, "/"); namespace == "" || name == "" {
		return nil, fmt.Errorf("annotation %s of %s names the VM %q, not namespace/name", infrav1.NodeAnnotation, node.GetName(), n.VM)
	}
	// One that is no count is as good as none, until the StorageBridge corrects it.
	if limit, err := strconv.ParseUint(node.GetAnnotations()[infrav1.MaxVolumesAnnotation], 10, 16); err == nil {
		n.MaxVolumes = int64(limit)
	}
	return n, nil
}

// Write stores the record on a tenant Node.
func (n Node) Write(node metav1.Object) {
	n.Version = nodeVersion
	write(node, infrav1.NodeAnnotation, n)
}
