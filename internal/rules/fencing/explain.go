package fencing

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// Awaited returns the host that a doubted guest may still run on.
func Awaited(guest record.Guest) string {
	for _, boot := range guest.Boots {
		if boot.Proof == "" {
			return boot.Host
		}
	}
	return ""
}

// Explain names the host of a doubted guest, and the remedy. The machine has the VM's name.
func Explain(vm string, guest record.Guest) string {
	host := Awaited(guest)
	vouch := fmt.Sprintf("annotate KubevirtMachine %s with %s=%s", vm, infrav1.FencedAnnotation, guest.Instance)
	switch guest.Doubt {
	case infrav1.ReasonHostNotReady:
		return fmt.Sprintf("host %s is not ready, and the guest of VM %s may still be writing there; "+
			"power the host off and then taint it %s=nodeshutdown:NoExecute, or have a fencing agent do both", host, vm, corev1.TaintNodeOutOfService)
	case infrav1.ReasonHostDeleted:
		return fmt.Sprintf("the Node of host %s was deleted, which does not stop the guest of VM %s; make sure that the host is off, and then %s", host, vm, vouch)
	case infrav1.ReasonHostUnknown:
		return fmt.Sprintf("the guest of VM %s on host %s is out of reach, and the infra credential may not list and watch nodes to see whether that host was fenced; "+
			"grant that, or make sure that the guest is off and then %s", vm, host, vouch)
	}
	return fmt.Sprintf("VM %s has lost its VMI without a word from host %s; wait for two heartbeats of virt-handler there, which take up to five minutes, "+
		"or make sure that the guest is off and then %s", vm, host, vouch)
}

// Proof returns the reason and the message for a fenced guest.
func Proof(guest record.Guest) (reason, message string) {
	var boot record.Boot
	for _, boot = range guest.Boots {
		if boot.Proof != infrav1.ReasonGuestEnded {
			break
		}
	}
	switch boot.Proof {
	case infrav1.ReasonGuestEnded:
		return boot.Proof, "host " + boot.Host + " has ended the last guest"
	case infrav1.ReasonHostRebooted:
		return boot.Proof, "host " + boot.Host + " has rebooted"
	case infrav1.ReasonHostOutOfService:
		return boot.Proof, "host " + boot.Host + " was tainted " + corev1.TaintNodeOutOfService
	}
	return infrav1.ReasonVouchedFor, "an operator has vouched that the guest on host " + boot.Host + " is off"
}
