package storagebridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/hardware"
)

// syncVolumeLimits tells each Node how many virtio disks its VM takes, while the tenant has a class on that bus. Kubernetes
// knows one limit for all of a driver's volumes, and only this one lets every Pod start that is scheduled.
func (p *pass) syncVolumeLimits(ctx context.Context, t *tenant, nodes []corev1.Node) error {
	var all storagev1.StorageClassList
	if err := t.All(ctx, &storagev1.StorageClass{}, &all); err != nil {
		return err
	}
	virtio := slices.ContainsFunc(all.Items, func(class storagev1.StorageClass) bool {
		return class.Provisioner == infrav1.CSIDriverName && class.Parameters[classes.BusParameter] == string(infrav1.BusVirtio)
	})
	var errs []error
	for i := range nodes {
		node, limit := &nodes[i], ""
		if virtio {
			var err error
			if limit, err = p.virtioLimit(ctx, node); err != nil {
				errs = append(errs, problem.Transient(err)) // Other steps report an infra cluster that cannot be read.
				continue
			}
		}
		errs = append(errs, t.setVolumeLimit(ctx, node, limit))
	}
	return errors.Join(errs...)
}

// virtioLimit returns the annotation's value, which stays as it is while the Node's VM is unknown or stopped.
func (p *pass) virtioLimit(ctx context.Context, node *corev1.Node) (string, error) {
	last := node.Annotations[infrav1.MaxVolumesAnnotation]
	self, _ := record.ReadNode(node)
	if self == nil || p.infraErr != nil {
		return last, nil //nolint:nilerr // Other steps report the connection.
	}
	namespace, name, _ := strings.Cut(self.VM, "/")
	vmi, err := infracluster.OrNil(p.infra.VMIs().Peek(ctx, name))
	if vmi == nil || namespace != vmi.Namespace || !p.vmOwner().SharesCluster(vmi) {
		return last, err
	}
	ports, limited := hardware.VirtioPorts(vmi)
	if !limited {
		return "", nil
	}
	return strconv.Itoa(max(ports, 1)), nil // To CSI, a limit of 0 is none.
}

func (t *tenant) setVolumeLimit(ctx context.Context, node *corev1.Node, limit string) error {
	if node.Annotations[infrav1.MaxVolumesAnnotation] == limit {
		return nil
	}
	limited := node.DeepCopy()
	metav1.SetMetaDataAnnotation(&limited.ObjectMeta, infrav1.MaxVolumesAnnotation, limit)
	if limit == "" {
		delete(limited.Annotations, infrav1.MaxVolumesAnnotation)
	}
	if err := t.Patch(ctx, limited, client.MergeFrom(node)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("patching Node %s: %w", node.Name, err)
	}
	return nil
}
