package sim

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// A guest that is cut off writes the time to each of its volumes, past the block that tests inscribe.
const (
	writeInterval = 200 * time.Millisecond
	writeOffset   = 4096
)

// qemu is a guest on a host that is down. The API no longer tells what it does.
type qemu struct {
	vmi        types.UID
	name, host string
	// files are by claim, and nil once the host is off.
	files map[client.ObjectKey]string
}

type stranded struct {
	mu     sync.Mutex
	guests []*qemu
}

func (s *stranded) write(context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, guest := range s.guests {
		for _, name := range guest.files {
			if file, err := os.OpenFile(name, os.O_WRONLY, 0); err == nil { // A volume can be deleted under it.
				_, _ = file.WriteAt([]byte(time.Now().Format(time.RFC3339Nano)), writeOffset)
				file.Close()
			}
		}
	}
}

// CutOffHost takes a host's network away, except to its storage. Its guests go on writing.
func (s *Simulator) CutOffHost(ctx context.Context, host string) error {
	s.stranded.mu.Lock()
	defer s.stranded.mu.Unlock()
	var vmis kubevirtv1.VirtualMachineInstanceList
	if err := errors.Join(hosts.SetDown(ctx, s.client, host, true), s.client.List(ctx, &vmis, client.MatchingLabels{kubevirtv1.NodeNameLabel: host})); err != nil {
		return err
	}
	for _, vmi := range vmis.Items {
		if slices.ContainsFunc(s.stranded.guests, func(guest *qemu) bool { return guest.vmi == vmi.UID }) {
			continue
		}
		guest := &qemu{vmi: vmi.UID, name: vmi.Name, host: host, files: map[client.ObjectKey]string{}}
		for _, claim := range claimsInGuest(&vmi) {
			guest.files[claim], _ = s.driver.File(ctx, claim) // One that is being deleted has none.
		}
		s.stranded.guests = append(s.stranded.guests, guest)
	}
	return nil
}

// PowerOffHost ends a host and its guests without a word to the API server.
func (s *Simulator) PowerOffHost(ctx context.Context, host string) error {
	err := s.CutOffHost(ctx, host)
	s.stranded.mu.Lock()
	defer s.stranded.mu.Unlock()
	for _, guest := range s.stranded.guests {
		if guest.host == host {
			guest.files = nil
		}
	}
	return err
}

// RebootHost powers a host off, if it is not, and starts it again.
func (s *Simulator) RebootHost(ctx context.Context, host string) error {
	return errors.Join(s.PowerOffHost(ctx, host), hosts.Boot(ctx, s.client, host))
}

// ReconnectHost undoes CutOffHost. virt-handler then ends the guests whose VMIs have gone.
func (s *Simulator) ReconnectHost(ctx context.Context, host string) error {
	s.stranded.mu.Lock()
	defer s.stranded.mu.Unlock()
	s.stranded.guests = slices.DeleteFunc(s.stranded.guests, func(guest *qemu) bool { return guest.host == host && guest.files != nil })
	return hosts.Reconnect(ctx, s.client, host)
}

// Writers returns the guests that can write to each claim, whatever the API says of them.
func (s *Simulator) Writers(ctx context.Context) (map[client.ObjectKey][]string, error) {
	s.stranded.mu.Lock()
	defer s.stranded.mu.Unlock()
	var vmis kubevirtv1.VirtualMachineInstanceList
	err := s.client.List(ctx, &vmis)
	writers := map[client.ObjectKey][]string{}
	for _, guest := range s.stranded.guests {
		for claim := range guest.files {
			writers[claim] = append(writers[claim], guest.name+" on "+guest.host)
		}
		vmis.Items = slices.DeleteFunc(vmis.Items, func(vmi kubevirtv1.VirtualMachineInstance) bool { return vmi.UID == guest.vmi })
	}
	for _, vmi := range vmis.Items {
		for _, claim := range claimsInGuest(&vmi) {
			writers[claim] = append(writers[claim], vmi.Name+" on "+vmi.Status.NodeName)
		}
	}
	return writers, err
}

func claimsInGuest(vmi *kubevirtv1.VirtualMachineInstance) (claims []client.ObjectKey) {
	for _, status := range vmi.Status.VolumeStatus {
		if info := status.PersistentVolumeClaimInfo; info != nil && vmi.IsRunning() && (status.HotplugVolume == nil || status.Phase == kubevirtv1.VolumeReady) {
			claims = append(claims, client.ObjectKey{Namespace: vmi.Namespace, Name: info.ClaimName})
		}
	}
	return claims
}
