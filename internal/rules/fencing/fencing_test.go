package fencing_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
)

// world has a guest that was recorded on host a.
type world struct {
	fencing.Facts
	guests []record.Guest
}

// event is one thing that happens. Berth looks after each, ten seconds later.
type event func(*world)

func newWorld(events ...event) *world {
	w := &world{Facts: fencing.Facts{
		Now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Claims: func() []string { return []string{"data"} },
		Endings: map[types.UID]*kubevirtv1.VirtualMachineInstance{}, Hosts: map[string]fencing.Host{},
	}}
	for _, name := range []string{"a", "b"} {
		w.Hosts[name] = fencing.Host{Node: &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: "first"}}}}
	}
	for _, happen := range append([]event{starts("guest", "a")}, events...) {
		happen(w)
		w.guests = fencing.Advance(w.guests, w.Facts)
		w.Now = w.Now.Add(10 * time.Second)
	}
	return w
}

func together(events ...event) event {
	return func(w *world) {
		for _, happen := range events {
			happen(w)
		}
	}
}

func starts(uid types.UID, host string) event {
	return func(w *world) {
		w.VMI = &kubevirtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{UID: uid}}
		w.VMI.Status.Phase, w.VMI.Status.NodeName = kubevirtv1.Running, host
		ready(corev1.ConditionTrue, "")(w)
	}
}

func ready(status corev1.ConditionStatus, reason string) event {
	return func(w *world) {
		w.VMI.Status.Conditions = []kubevirtv1.VirtualMachineInstanceCondition{{
			Type: kubevirtv1.VirtualMachineInstanceReady, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(w.Now),
		}}
	}
}

func ends(phase kubevirtv1.VirtualMachineInstancePhase, reason string) event {
	return func(w *world) {
		ready(corev1.ConditionFalse, reason)(w)
		w.VMI.Status.Phase = phase
		w.Endings[w.VMI.UID], w.VMI = w.VMI, nil
	}
}

func deletedAfter(phases ...kubevirtv1.VirtualMachineInstancePhase) event {
	return func(w *world) {
		w.VMI.DeletionTimestamp = &metav1.Time{Time: w.Now}
		for _, phase := range phases {
			w.VMI.Status.PhaseTransitionTimestamps = append(w.VMI.Status.PhaseTransitionTimestamps, kubevirtv1.VirtualMachineInstancePhaseTransitionTimestamp{Phase: phase})
		}
	}
}

func silent(host string) event {
	return func(w *world) {
		w.Hosts[host].Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(w.Now)}}
		if w.VMI != nil && w.VMI.Status.NodeName == host {
			ready(corev1.ConditionFalse, "")(w)
		}
	}
}

func tainted(host string) event {
	return func(w *world) { w.Hosts[host] = fencing.Host{Node: w.Hosts[host].Node, Tainted: w.Now} }
}

func heartbeat(w *world) {
	w.Hosts["a"].Node.Annotations = map[string]string{kubevirtv1.VirtHandlerHeartbeat: w.Now.String()}
}

func passes(d time.Duration) event { return func(w *world) { w.Now = w.Now.Add(d) } }

func answers(w *world)    { w.Hosts["a"].Node.Status.Conditions = nil }
func newBoot(w *world)    { w.Hosts["a"].Node.Status.NodeInfo.BootID = "second" }
func unlisted(w *world)   { w.Hosts["a"] = fencing.Host{Tainted: w.Hosts["a"].Tainted} }
func blind(w *world)      { w.Hosts = nil }
func vanishes(w *world)   { w.VMI = nil }
func vouched(w *world)    { w.Vouched = "guest" }
func misvouched(w *world) { w.Vouched = "another" }

func migrates(w *world) {
	w.VMI.Status.MigrationState = &kubevirtv1.VirtualMachineInstanceMigrationState{TargetNode: "b", StartTimestamp: &metav1.Time{Time: w.Now}}
}

func arrives(w *world) { w.VMI.Status.NodeName, w.VMI.Status.MigrationState.Completed = "b", true }

var (
	shutsDown    = ends(kubevirtv1.Succeeded, kubevirtv1.PodNotExistsReason)
	crashes      = ends(kubevirtv1.Failed, kubevirtv1.PodTerminatingReason)
	forceDeleted = ends(kubevirtv1.Failed, kubevirtv1.PodNotExistsReason)
)

func TestOnlyProofEndsAGuest(t *testing.T) {
	const inReach = ""
	for name, c := range map[string]struct {
		events []event
		// want is the doubt or the proof.
		want string
	}{
		"a guest that runs":                {nil, inReach},
		"a shutdown":                       {[]event{shutsDown}, infrav1.ReasonGuestEnded},
		"a crash":                          {[]event{crashes}, infrav1.ReasonGuestEnded},
		"a failure while the host is away": {[]event{silent("a"), crashes}, infrav1.ReasonHostNotReady},
		"virt-controller's failure": {[]event{together(func(w *world) { w.VMI.Status.Reason = "NodeUnresponsive" }, crashes)},
			infrav1.ReasonEndUnconfirmed},

		"a deletion before the start": {[]event{deletedAfter(kubevirtv1.Scheduled), forceDeleted}, infrav1.ReasonGuestEnded},
		"the same on a silent host":   {[]event{deletedAfter(kubevirtv1.Scheduled), silent("a"), forceDeleted}, infrav1.ReasonHostNotReady},
		"a deletion after the start":  {[]event{deletedAfter(kubevirtv1.Scheduled, kubevirtv1.Running), forceDeleted}, infrav1.ReasonEndUnconfirmed},

		"a silent host":                  {[]event{silent("a")}, infrav1.ReasonHostNotReady},
		"a year":                         {[]event{silent("a"), forceDeleted, passes(365 * 24 * time.Hour)}, infrav1.ReasonHostNotReady},
		"a successor":                    {[]event{silent("a"), forceDeleted, starts("next", "b")}, infrav1.ReasonHostNotReady},
		"a deleted Node":                 {[]event{silent("a"), unlisted, forceDeleted}, infrav1.ReasonHostDeleted},
		"a host that is not noticed yet": {[]event{forceDeleted, passes(time.Hour)}, infrav1.ReasonEndUnconfirmed},
		"a host that answers again":      {[]event{silent("a"), answers}, inReach},

		"a taint":                         {[]event{silent("a"), tainted("a")}, infrav1.ReasonHostOutOfService},
		"a taint just before the silence": {[]event{tainted("a"), passes(30 * time.Second), silent("a")}, infrav1.ReasonHostOutOfService},
		"a taint and a deleted Node":      {[]event{silent("a"), together(tainted("a"), unlisted)}, infrav1.ReasonHostOutOfService},
		"a taint on a host that runs on":  {[]event{tainted("a")}, inReach},
		"a taint long before the silence": {[]event{tainted("a"), passes(time.Hour), silent("a")}, infrav1.ReasonHostNotReady},
		"a taint before the guest came":   {[]event{tainted("b"), migrates, arrives, silent("b")}, infrav1.ReasonHostNotReady},
		"another host's taint":            {[]event{silent("a"), silent("b"), tainted("b")}, infrav1.ReasonHostNotReady},
		"a taint that the guest belies":   {[]event{silent("a"), tainted("a"), together(answers, ready(corev1.ConditionTrue, ""))}, inReach},

		"a reboot":                     {[]event{silent("a"), together(newBoot, answers)}, infrav1.ReasonHostRebooted},
		"a reboot that nobody watched": {[]event{together(newBoot, vanishes)}, infrav1.ReasonHostRebooted},
		"a boot ID that was stale":     {[]event{newBoot, silent("a")}, infrav1.ReasonHostNotReady},

		"one heartbeat":                  {[]event{vanishes, heartbeat, passes(time.Hour)}, infrav1.ReasonEndUnconfirmed},
		"two heartbeats":                 {[]event{vanishes, heartbeat, heartbeat}, infrav1.ReasonGuestEnded},
		"heartbeats from before":         {[]event{heartbeat, heartbeat, heartbeat, vanishes}, infrav1.ReasonEndUnconfirmed},
		"heartbeats with a gap between":  {[]event{vanishes, heartbeat, silent("a"), answers, heartbeat}, infrav1.ReasonEndUnconfirmed},
		"a migration's former host":      {[]event{migrates, arrives, silent("a")}, inReach},
		"a migration's target":           {[]event{migrates, silent("a"), silent("b"), tainted("a"), forceDeleted}, infrav1.ReasonHostNotReady},
		"both hosts of a migration":      {[]event{migrates, silent("a"), tainted("a"), forceDeleted, silent("b"), tainted("b")}, infrav1.ReasonHostOutOfService},
		"a crash in mid-migration":       {[]event{migrates, crashes}, infrav1.ReasonEndUnconfirmed},
		"a crash just after a migration": {[]event{together(migrates, arrives, crashes)}, infrav1.ReasonGuestEnded},

		"a crash, without hosts":         {[]event{blind, crashes}, infrav1.ReasonGuestEnded},
		"a brief gap, without hosts":     {[]event{blind, ready(corev1.ConditionFalse, "")}, inReach},
		"a failing probe, without hosts": {[]event{blind, ready(corev1.ConditionFalse, "ContainersNotReady"), passes(time.Hour)}, inReach},
		"silence, without hosts":         {[]event{blind, ready(corev1.ConditionFalse, ""), passes(time.Minute)}, infrav1.ReasonHostUnknown},
		"the operator's word":            {[]event{blind, forceDeleted, vouched}, infrav1.ReasonVouchedFor},
		"a word for another guest":       {[]event{blind, forceDeleted, misvouched}, infrav1.ReasonHostUnknown},
		"a word for a guest in reach":    {[]event{vouched}, inReach},
	} {
		t.Run(name, func(t *testing.T) {
			g, guest := NewWithT(t), newWorld(c.events...).guests[0]
			got := guest.Doubt
			if guest.Fenced() {
				got, _ = fencing.Proof(guest)
			}
			g.Expect(got).To(Equal(c.want))
			g.Expect(guest.Holds()).To(Equal(guest.Doubted()), "a doubted guest holds its volumes, and no other does")
		})
	}
}

func TestADoubtedGuestKeepsAVolumeThatIsNoLongerListed(t *testing.T) {
	w := newWorld(silent("a"), func(w *world) { w.Claims = func() []string { return []string{"other"} } })
	NewWithT(t).Expect(w.guests[0].Volumes).To(ConsistOf("data", "other"))
}

func TestACrashLoopDoesNotGrowTheRecord(t *testing.T) {
	w := newWorld(crashes, starts("second", "a"), crashes, starts("third", "b"), crashes, starts("fourth", "a"))
	NewWithT(t).Expect(w.guests).To(HaveExactElements(HaveField("Instance", types.UID("third")), HaveField("Instance", types.UID("fourth"))))
}

func TestEachDoubtNamesTheHostAndARemedyThatCanBeFollowed(t *testing.T) {
	g, word := NewWithT(t), "annotate KubevirtMachine vm with "+infrav1.FencedAnnotation+"=guest"
	g.Expect(fencing.Explain("vm", newWorld(migrates, silent("a"), tainted("a"), silent("b")).guests[0])).To(
		And(ContainSubstring("host b"), ContainSubstring(corev1.TaintNodeOutOfService)))
	for _, w := range []*world{newWorld(unlisted), newWorld(blind, vanishes), newWorld(vanishes)} {
		g.Expect(fencing.Explain("vm", w.guests[0])).To(And(ContainSubstring("host a"), ContainSubstring(word)))
	}
}
