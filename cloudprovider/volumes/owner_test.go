package volumes

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzIDs(f *testing.F) {
	const uid = "0f8fad5b-d9cb-469f-a165-70867728950e"
	for _, seed := range []string{"", "pvc-" + uid, "snapshot-" + uid, "pvc-" + uid + "\n", "PVC-" + uid, "worker-root", "../secrets/x", "a%2Fb", "a?watch=1"} {
		f.Add(seed)
	}
	blue, green := Owner{ClusterID: "blue", Prefix: "pvc"}, Owner{ClusterID: "green", Prefix: "pvc"}
	f.Fuzz(func(t *testing.T, name string) {
		g, id := NewWithT(t), blue.VolumeID(name)
		g.Expect(validation.IsDNS1123Label(id)).To(BeEmpty(), "a disk's name")
		g.Expect(validName(blue.SnapshotID(name))).To(BeTrue())
		g.Expect(Volume{ID: id}.Serial()).To(MatchRegexp(`^[0-9a-f]{20}$`))

		if claim, usual := blue.ClaimOf(id); usual {
			g.Expect(id).To(And(Equal(name), Equal("pvc-"+string(claim))))
		} else {
			g.Expect(id).NotTo(Equal(green.VolumeID(name)), "a tenant must not choose a neighbour's name")
		}
		if validName(name) {
			g.Expect(name).To(MatchRegexp(`^[a-z0-9][a-z0-9.-]*$`), "it becomes part of a URL")
		}
	})
}
