package record

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const evacuationVersion = 1

// Step is how far an evacuation has come. It is stored before it is acted on.
type Step string

// The steps. Choosing disturbs nothing, and the last three are endings.
const (
	Choosing    Step = "Choosing"
	Migrating   Step = "Migrating"
	Draining    Step = "Draining"
	Restarting  Step = "Restarting"
	Remediating Step = "Remediating"
	Migrated    Step = "Migrated"
	Restarted   Step = "Restarted"
	Interrupted Step = "Interrupted"
)

var (
	disrupting = []Step{Migrating, Draining, Restarting, Remediating}
	endings    = []Step{Migrated, Restarted, Interrupted}
)

// Evacuation is the progress of one VMI off one host.
type Evacuation struct {
	Version  int       `json:"version"`
	Instance types.UID `json:"instance"`
	Host     string    `json:"host"`

	Step Step `json:"step"`
	// Since is when the step's clock last started.
	Since metav1.MicroTime `json:"since"`

	// Migration names the latest VirtualMachineInstanceMigration, and Attempts counts them.
	Migration string `json:"migration,omitempty"`
	Attempts  int    `json:"attempts,omitempty"`
	// Queued says that the migration is waiting for KubeVirt to take it up.
	Queued bool `json:"queued,omitempty"`
	// Cause tells why the VM did not migrate. While Migrating, it says that the migration is being cancelled.
	Cause string `json:"cause,omitempty"`
	// Failed says that the latest migration failed by itself, so that another may succeed.
	Failed bool `json:"failed,omitempty"`
	// BootID is the tenant Node's from before the restart.
	BootID string `json:"bootID,omitempty"`
	// Blocked says that the evacuation has been counted as one that needs a person.
	Blocked bool `json:"blocked,omitempty"`
}

// ReadEvacuation returns the record of a KubevirtMachine, or nil if it has none.
func ReadEvacuation(machine metav1.Object) (*Evacuation, error) {
	e, err := read[Evacuation](machine, infrav1.EvacuationAnnotation, evacuationVersion)
	if e.Open() && !e.Disrupts() && e.Step != Choosing {
		return nil, fmt.Errorf("annotation %s of %s has the unknown step %q", infrav1.EvacuationAnnotation, machine.GetName(), e.Step)
	}
	return e, err
}

// Write stores the record on a KubevirtMachine.
func (e Evacuation) Write(machine metav1.Object) {
	e.Version = evacuationVersion
	write(machine, infrav1.EvacuationAnnotation, e)
}

// Open is true if there is an evacuation, and it has not ended.
func (e *Evacuation) Open() bool { return e != nil && !slices.Contains(endings, e.Step) }

// Disrupts is true while the machine may be out of service.
func (e *Evacuation) Disrupts() bool { return e != nil && slices.Contains(disrupting, e.Step) }

// OutOfService is true while the machine is being restarted or replaced.
func (e *Evacuation) OutOfService() bool { return e.Disrupts() && e.Step != Migrating }
