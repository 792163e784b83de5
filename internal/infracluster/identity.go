package infracluster

import (
	"context"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/capi-berth/berth/internal/record"
)

// Identity tells which cluster answers. It fails while none does.
func (i *Access) Identity(ctx context.Context) (record.Infra, error) {
	identity := i.address
	system, err := Of[*corev1.Namespace](i).Peek(ctx, metav1.NamespaceSystem)
	if apierrors.IsForbidden(err) {
		return identity, nil
	}
	if err != nil {
		return identity, err
	}
	identity.UID = string(system.UID)
	return identity, nil
}

// HomeNamespace returns the namespace that the credential leads to when a Target names none.
func (i *Access) HomeNamespace() string { return i.home }

// addressOf returns what a configuration tells of its cluster.
func addressOf(config *rest.Config) record.Infra {
	address := record.Infra{Server: strings.TrimSuffix(config.Host, "/")}
	// The first certificate only, so that neither spacing nor a longer bundle makes another cluster.
	if block, _ := pem.Decode(config.CAData); block != nil {
		address.Authority = fmt.Sprintf("%x", sha256.Sum256(block.Bytes))
	}
	return address
}
