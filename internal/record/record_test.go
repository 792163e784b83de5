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
