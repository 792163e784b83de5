package record_test

import (
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/internal/record"
)

func annotated(key, text string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Name: "object", Annotations: map[string]string{"berth.cluster.x-k8s.io/" + key: text}}
}

// These texts are stored on users' objects, and must stay readable.
func TestVersionOneRecordsOpenWhole(t *testing.T) {
	g := NewWithT(t)
	g.Expect(record.ReadPlacement(annotated("placement", `{"version":1,"region":"r","zone":"a","zones":["a"],"reason":"why","denied":["get x"]}`))).
		To(Equal(&record.Placement{Version: 1, Region: "r", Zone: "a", Zones: []string{"a"}, Reason: "why", Denied: []string{"get x"}}))
	g.Expect(record.ReadNode(annotated("node", `{"version":1,"vm":"ns/vm","region":"r","zone":"a","addedLater":true}`))).
		To(Equal(&record.Node{Version: 1, VM: "ns/vm", Region: "r", Zone: "a"}))
	g.Expect(record.ReadTemplateKeys(annotated("template-keys", `{"version":1,"labels":["l"],"annotations":["a"]}`))).
		To(Equal(&record.TemplateKeys{Version: 1, Labels: []string{"l"}, Annotations: []string{"a"}}))
	g.Expect(record.ReadAddresses(annotated("addresses", `{"version":1,"byInterface":{"lan":["192.0.2.7"]}}`))).
		To(Equal(&record.Addresses{Version: 1, ByInterface: map[string][]netip.Addr{"lan": {netip.MustParseAddr("192.0.2.7")}}}))
	g.Expect(record.ReadAutoscalerLabels(annotated("autoscaler-labels", `{"version":1,"entries":["k=v"]}`))).
		To(Equal(&record.AutoscalerLabels{Version: 1, Entries: []string{"k=v"}}))
	g.Expect(record.ReadInfra(annotated("infra", `{"version":1,"uid":"u","server":"s","authority":"a"}`))).
		To(Equal(&record.Infra{Version: 1, UID: "u", Server: "s", Authority: "a"}))
	g.Expect(record.ReadNetwork(annotated("network", `{"version":1,"of":"/object","loadBalancers":["a"],"policies":["b"]}`))).
		To(Equal(record.Network{Version: 1, Of: "/object", LoadBalancers: []string{"a"}, Policies: []string{"b"}}))
	g.Expect(record.ReadExport(annotated("export", `{"version":1,"volume":"pv","url":"nfs://s:1/p","options":["hard"]}`))).
		To(Equal(&record.Export{Version: 1, Volume: "pv", URL: "nfs://s:1/p", Options: []string{"hard"}}))
	g.Expect(record.ReadMounts(annotated("mounts", `{"version":1,"export":"nfs://s:1/p","by":[{"vm":"a","cluster":"id","readOnly":true}]}`))).
		To(Equal(record.Mounts{Version: 1, Export: "nfs://s:1/p", By: []record.Mount{{VM: "a", Cluster: "id", ReadOnly: true}}}))
}

func TestNoZoneDiffersFromUndecided(t *testing.T) {
	g := NewWithT(t)
	node := &metav1.ObjectMeta{}
	g.Expect(record.ReadNode(node)).To(BeNil())
	record.Node{VM: "ns/vm"}.Write(node)
	g.Expect(record.ReadNode(node)).To(Equal(&record.Node{Version: 1, VM: "ns/vm"}))
}

func TestAnUnreadableRecordIsNeverAbsent(t *testing.T) {
	g := NewWithT(t)
	for text, cause := range map[string]string{
		"":                          "not a JSON record",
		`{"version":2,"vm":{}}`:     "format version 2",
		`{"version":1,"vm":7}`:      "cannot unmarshal number",
		`{"version":1,"vm":"bare"}`: "not namespace/name",
	} {
		g.Expect(record.ReadNode(annotated("node", text))).Error().To(MatchError(ContainSubstring(cause)))
	}
}
