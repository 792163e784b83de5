package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// checkGrants names the credentials that other namespaces use without a grant. It needs no manager, so it serves before an upgrade.
func (e *examination) checkGrants(ctx context.Context, sites []site.Site) {
	users := map[client.ObjectKey]sets.Set[string]{}
	for _, s := range sites {
		if s.Borrowed() {
			name := infracluster.SecretName(s.Object.GetNamespace(), s.SecretRef)
			users[name] = users[name].Union(sets.New(s.Object.GetNamespace()))
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(users), func(a, b client.ObjectKey) int { return cmp.Compare(a.String(), b.String()) }) {
		secret := &corev1.Secret{}
		if err := e.client.Get(ctx, name, secret); err != nil {
			e.found(Warning, fmt.Sprintf("cannot tell whom Secret %s is shared with: %v", name, err), "create it, or run this as a user who may read it")
			continue
		}
		lacking := slices.DeleteFunc(sets.List(users[name]), func(namespace string) bool { return infracluster.Grants(secret, namespace) })
		if len(lacking) == 0 {
			e.fine("Secret %s is shared with the namespaces that use it", name)
			continue
		}
		e.found(Broken, fmt.Sprintf("Secret %s is not shared with the namespaces that use it: %s", name, strings.Join(lacking, ", ")),
			fmt.Sprintf("if they may, add them to its annotation %s, separated by commas", infrav1.SharedWithAnnotation))
	}
}

// onceGranted returns, before a switch, the site as it will be once its credential is shared. CAPK needs no grant, and
// checkGrants reports a missing one, which would otherwise hide every later finding.
func (e *examination) onceGranted(s site.Site) site.Site {
	if e.Switch && s.Borrowed() && e.Policy.Admits(s.Object.GetNamespace(), infracluster.SecretName("", s.SecretRef)) == nil {
		s.Object = &metav1.ObjectMeta{Namespace: s.SecretRef.Namespace}
	}
	return s
}
