package backend_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/rules/backend"
)

const (
	linstor = "linstor.csi.linbit.com"
	access  = linstor + "/allowRemoteVolumeAccess"
	zone    = "topology.kubernetes.io/zone"
	region  = "topology.kubernetes.io/region"
)

var policies = map[backend.Locality][]string{
	backend.Anywhere: {
		"", "true", "True", "TRUE", "t", "T", "1", "[{}]", "- fromSame: []",
		"- fromSame: [linbit.com/hostname]\n- {}",
		"- fromsame: [linbit.com/hostname]", // LINSTOR ignores the misspelt field, which leaves an empty rule.
	},
	backend.SingleZone: {
		"- fromSame:\n  - " + zone,
		`[{"fromSame": ["` + zone + `", "` + region + `"]}]`,
		"- fromSame: [" + region + "]",
		"- fromSame: [linbit.com/hostname]\n- fromSame: [" + zone + "]",
	},
	backend.NodeLocal: {
		"false", "False", "FALSE", "f", "F", "0",
		"- fromSame: [linbit.com/hostname]",
		"- fromSame: [" + zone + ", linbit.com/hostname]",
	},
	backend.Unknown: {"yes", "no", "tRue", " true", "[]", "null", "{", "fromSame: [a]", "- fromSame: [rack]", "- fromSame: [" + zone + ", rack]"},
}

func TestLinstorPolicyMeansTheSameUnderEverySpellingOfItsKey(t *testing.T) {
	g := NewWithT(t)
	for _, key := range []string{access, "allowRemoteVolumeAccess", "allowremotevolumeaccess", linstor + "/ALLOWREMOTEVOLUMEACCESS"} {
		for locality, values := range policies {
			for _, value := range values {
				traits := backend.Of(class(linstor, params{key: value}))
				g.Expect(traits.Locality).To(Equal(locality), "%s: %q", key, value)
				g.Expect(traits.Suspect).To(Equal(locality == backend.Unknown), "%s: %q", key, value)
			}
		}
	}
}

func TestLinstorParametersCombine(t *testing.T) {
	for name, c := range map[string]struct {
		parameters params
		want       backend.Locality
	}{
		"no parameters":                 {nil, backend.Anywhere},
		"an unknown prefix is ignored":  {params{"example.com/allowRemoteVolumeAccess": "false"}, backend.Anywhere},
		"the prefix minds case":         {params{"LINSTOR.csi.linbit.com/allowRemoteVolumeAccess": "false"}, backend.Anywhere},
		"spellings that agree":          {params{access: "true", "allowRemoteVolumeAccess": "1"}, backend.Anywhere},
		"spellings that conflict":       {params{access: "true", "allowRemoteVolumeAccess": "false"}, backend.NodeLocal},
		"no network layer":              {params{linstor + "/layerList": "luks storage"}, backend.NodeLocal},
		"no network layer, empty value": {params{"LayerList": "storage", access: ""}, backend.NodeLocal},
		"an NVMe layer":                 {params{"layerlist": "NVMe Storage"}, backend.Anywhere},
		"layer lists that conflict":     {params{"layerList": "storage", linstor + "/layerList": "drbd storage"}, backend.NodeLocal},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(backend.Of(class(linstor, c.parameters)).Locality).To(Equal(c.want))
		})
	}
}

func TestLinstorVolumeIsStretchedOnlyWhenEveryZoneOfItsClassReachesAReplica(t *testing.T) {
	g := NewWithT(t)
	spread := params{access: "- fromSame: [" + zone + "]", "placementCount": "2", "replicasOnDifferent": zone}
	g.Expect(backend.Of(allowing(class(linstor, spread), zone, "a", "b")).Locality).To(Equal(backend.Stretched))
	g.Expect(backend.Of(allowing(class(linstor, spread), zone, "a", "b", "c")).Locality).To(Equal(backend.SingleZone))
	g.Expect(backend.Of(class(linstor, spread)).Locality).To(Equal(backend.SingleZone))

	regional := params{access: "- fromSame: [" + region + "]"}
	g.Expect(backend.Of(allowing(class(linstor, regional), region, "r1")).Locality).To(Equal(backend.Stretched))
	g.Expect(backend.Of(allowing(class(linstor, regional), region, "r1", "r2")).Locality).To(Equal(backend.SingleZone))
}

func FuzzLinstorParameters(f *testing.F) {
	for _, values := range policies {
		for _, value := range values {
			f.Add(value, "drbd storage")
			f.Add(value, "storage")
		}
	}
	f.Fuzz(func(t *testing.T, policy, layers string) {
		g := NewWithT(t)
		traits := backend.Of(class(linstor, params{access: policy, "layerList": layers}))
		g.Expect(traits.Reason).NotTo(BeEmpty())
		g.Expect(backend.Of(class(linstor, params{"ALLOWremoteVOLUMEaccess": policy, linstor + "/layerlist": layers}))).To(Equal(traits))

		forbidden := backend.Of(class(linstor, params{access: policy, "allowRemoteVolumeAccess": "false", "layerList": layers}))
		g.Expect(forbidden.Locality).To(Equal(backend.NodeLocal), "a second spelling that says false must never be overruled")
	})
}
