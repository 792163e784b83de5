package sim

import "sigs.k8s.io/controller-runtime/pkg/client"

// FailSnapshots makes the backend fail to cut snapshots of a claim, until the returned function is called.
func (s *Simulator) FailSnapshots(claim client.ObjectKey, message string) (mend func()) {
	return s.driver.FailSnapshots(claim, message)
}
