package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// RevisionAnnotation tells which revision of the CSI driver a Deployment or DaemonSet was last given.
	RevisionAnnotation = "berth.cluster.x-k8s.io/revision"
	// OutOfTurnAnnotation names a revision that a StorageBridge gets at once, and without holding up any other.
	OutOfTurnAnnotation = "berth.cluster.x-k8s.io/out-of-turn"
)

// DriverStatus tells which CSI driver a bridge has.
type DriverStatus struct {
	// Image is the one in the controller's Deployment.
	// +optional
	Image string `json:"image,omitempty"`

	// Revision stands for a manager's version and default images. It is the last that the bridge was allowed to take.
	// +optional
	Revision string `json:"revision,omitempty"`

	// Settings is a digest of what the bridge itself gives the driver's pods. A change of it waits for no turn.
	// +optional
	Settings string `json:"settings,omitempty"`

	// Turn is set while the bridge is one of the few that are taking a new revision.
	// +optional
	Turn *Turn `json:"turn,omitempty"`
}

// Turn is a bridge's part in the rollout of a revision. It ends when all that was ready before it is ready again.
type Turn struct {
	StartTime metav1.Time `json:"startTime"`

	// ControllerWasReady says that the turn waits for the controller.
	// +optional
	ControllerWasReady bool `json:"controllerWasReady,omitempty"`

	// NodePluginWasReady says that the turn waits for the node plugin.
	// +optional
	NodePluginWasReady bool `json:"nodePluginWasReady,omitempty"`

	// Failed keeps every other bridge from beginning its turn until this one ends.
	// +optional
	Failed bool `json:"failed,omitempty"`
}
