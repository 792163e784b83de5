package backend

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const linstorPrefix = "linstor.csi.linbit.com"

// widening orders localities for a policy of several rules, of which any one grants access.
var widening = []Locality{NodeLocal, Unknown, SingleZone, Stretched, Anywhere}

func linstor(class *storagev1.StorageClass) Traits {
	layerLists := linstorValues(class, "layerList")
	if len(layerLists) == 0 {
		layerLists = []string{"drbd storage"}
	}
	policies := linstorValues(class, "allowRemoteVolumeAccess")
	if len(policies) == 0 {
		policies = []string{""}
	}

	// LINSTOR takes whichever spelling of a parameter its map yields last, so every combination has to agree.
	var agreed Traits
	readWriteMany := true
	for _, list := range layerLists {
		layers := strings.Fields(strings.ToLower(list))
		readWriteMany = readWriteMany && len(layers) > 0 && layers[0] == "drbd"
		for _, policy := range policies {
			traits := linstorAccess(class, policy, layers)
			if agreed.Locality != "" && traits.Locality != agreed.Locality {
				return Traits{Locality: NodeLocal, Reason: "the class spells a LINSTOR parameter twice with conflicting values, so remote access is not certain"}
			}
			agreed = traits
		}
	}
	// Its NFS server fails over through DRBD.
	agreed.ReadWriteMany, agreed.Exports = readWriteMany, readWriteMany
	return agreed
}

// linstorValues returns the distinct values of a parameter. Its name may be in any case, and its prefix, if any, may not.
func linstorValues(class *storagev1.StorageClass, name string) []string {
	values := sets.New[string]()
	for key, value := range class.Parameters {
		prefix, bare, prefixed := strings.Cut(key, "/")
		if !prefixed {
			prefix, bare = "", key
		}
		if (prefix == "" || prefix == linstorPrefix) && strings.EqualFold(bare, name) {
			values.Insert(value)
		}
	}
	return sets.List(values)
}

// linstorAccess interprets one value of allowRemoteVolumeAccess.
func linstorAccess(class *storagev1.StorageClass, policy string, layers []string) Traits {
	if strings.TrimSpace(policy) == "" {
		if slices.Contains(layers, "drbd") || slices.Contains(layers, "nvme") {
			return Traits{Locality: Anywhere, Reason: "LINSTOR allows remote access by default"}
		}
		return Traits{Locality: NodeLocal, Reason: "layerList has neither drbd nor nvme, so only hosts with a replica can use a LINSTOR volume"}
	}
	if allowed, err := strconv.ParseBool(policy); err == nil {
		if allowed {
			return Traits{Locality: Anywhere, Reason: "allowRemoteVolumeAccess is true"}
		}
		return Traits{Locality: NodeLocal, Reason: "allowRemoteVolumeAccess is false, so only hosts with a replica can use a LINSTOR volume"}
	}

	// This is the YAML library that LINSTOR uses. Unlike Kubernetes' own, it minds the case of fromSame.
	var rules []struct {
		FromSame []string `yaml:"fromSame"`
	}
	if err := yaml.Unmarshal([]byte(policy), &rules); err != nil {
		return suspect("allowRemoteVolumeAccess is %.40q, which is neither true, false nor a list of fromSame rules, so LINSTOR provisions nothing", policy)
	}
	if len(rules) == 0 {
		return suspect("allowRemoteVolumeAccess has no rules, so no host can use a LINSTOR volume")
	}
	var outcomes []Traits
	for _, rule := range rules {
		outcomes = append(outcomes, linstorRule(class, rule.FromSame))
	}
	return slices.MaxFunc(outcomes, func(a, b Traits) int {
		return slices.Index(widening, a.Locality) - slices.Index(widening, b.Locality)
	})
}

// linstorRule interprets one rule, which admits the hosts that share the values of all its keys with a replica.
func linstorRule(class *storagev1.StorageClass, keys []string) Traits {
	if len(keys) == 0 {
		return Traits{Locality: Anywhere, Reason: "allowRemoteVolumeAccess has a rule that admits every host"}
	}
	reason := "allowRemoteVolumeAccess admits only hosts that share " + strings.Join(keys, " and ") + " with a replica"
	if slices.Contains(keys, "linbit.com/hostname") || slices.Contains(keys, "kubernetes.io/hostname") {
		return Traits{Locality: NodeLocal, Reason: reason}
	}
	locality := Stretched
	for _, key := range keys {
		allowed := allowedValues(class, func(other string) bool { return other == key }).Len()
		switch {
		case isZoneKey(key) && allowed > 1 && replicasInDifferent(class, key) >= allowed:
			// Every zone of the class holds a replica.
		case !isZoneKey(key) && allowed == 1:
			// Every host of the class has the same value.
		case isZoneKey(key) || strings.HasSuffix(key, "/region"):
			locality = SingleZone
		default:
			return suspect("%s, which may be fewer than a zone has", reason)
		}
	}
	return Traits{Locality: locality, Reason: reason}
}

// replicasInDifferent returns how many values of a host label are certain to hold a replica of each volume.
func replicasInDifferent(class *storagev1.StorageClass, key string) int {
	spread, counts := linstorValues(class, "replicasOnDifferent"), append(linstorValues(class, "placementCount"), linstorValues(class, "autoPlace")...)
	if len(spread) != 1 || len(counts) != 1 || !slices.Contains(strings.Fields(spread[0]), key) || len(linstorValues(class, "nodeList")) > 0 {
		return 1
	}
	count, _ := strconv.Atoi(counts[0])
	return count
}
