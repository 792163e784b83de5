package plan

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/mobility"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Mobility predicts how a machine could leave a drained host.
type Mobility struct {
	// LiveMigratable is the condition VMLiveMigratable, before the tenant attaches volumes.
	LiveMigratable mobility.Verdict `json:"liveMigratable"`
	// RestartObstacle tells why the machine would be replaced rather than restarted, or is empty.
	RestartObstacle string `json:"restartObstacle"`
}

// predict is for a machine that could be placed, whose template therefore decodes.
func predict(ctx context.Context, source Source, s subject, decision topology.Decision, keys topology.Keys) *Mobility {
	spec, _ := s.spec.VirtualMachineTemplate.Decode()
	var storage classes.Infra
	if len(decision.Disks) > 0 {
		// Without StorageProfiles, what is known of each backend stands in.
		storage, _, _ = source.Classes(ctx, s.site, keys)
	}
	template := mobility.Template{Spec: spec, Disks: decision.Disks, Storage: storage, Passt: mobility.Passt(s.spec.VirtualMachineTemplate.Spec.Raw)}
	return &Mobility{LiveMigratable: template.Migration(), RestartObstacle: template.RestartObstacle()}
}

func (m Machine) migration() string {
	switch {
	case m.Mobility == nil:
		return "-"
	case m.LiveMigratable.Status == metav1.ConditionTrue:
		return "allowed"
	case m.LiveMigratable.Status == metav1.ConditionFalse:
		return "blocked"
	}
	return "unknown"
}

// obstacles returns a table row for each way off a host that is closed to the machine.
func (m Machine) obstacles() (rows [][]string) {
	if m.Mobility == nil {
		return nil
	}
	for _, way := range [][2]string{{"migration", m.LiveMigratable.Message}, {"restart", m.RestartObstacle}} {
		if way[1] != "" {
			rows = append(rows, []string{m.Kind + "/" + m.Name, m.Namespace, way[0], way[1]})
		}
	}
	return rows
}
