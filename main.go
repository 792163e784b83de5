// Berth is a Cluster API infrastructure provider for KubeVirt that knows where disks live.
package main

import (
	"os"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/internal/cli"
)

func main() {
	os.Exit(cli.Run(ctrl.SetupSignalHandler(),
		cli.Manager(),
		cli.CSI(cli.CSIController(), cli.CSINode()),
		cli.Plan(),
		cli.Doctor(),
		cli.Verify(),
		cli.Credentials(),
		cli.Volumes(),
		cli.UpdateCRDs(),
		cli.Version(),
	))
}
