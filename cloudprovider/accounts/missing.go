package accounts

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Missing returns what the connection's credential lacks of the rules, such as "list, watch events". It asks about the
// given namespace, or about the whole cluster if that is empty.
func Missing(ctx context.Context, connection *infracluster.Connection, namespace string, rules []rbacv1.PolicyRule) ([]string, error) {
	reviews, err := authorization.NewForConfigAndClient(connection.Config())
	if err != nil {
		return nil, err
	}
	var missing []string
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, path := range rule.Resources {
				resource, subresource, _ := strings.Cut(path, "/")
				about := authorizationv1.ResourceAttributes{Namespace: namespace, Group: group, Resource: resource, Subresource: subresource}
				if len(rule.ResourceNames) > 0 {
					about.Name = rule.ResourceNames[0]
				}
				verbs, err := denied(ctx, reviews, about, rule.Verbs)
				if err != nil {
					return nil, fmt.Errorf("asking what the infra credential may do: %w", err)
				}
				if len(verbs) > 0 {
					missing = append(missing, strings.Join(verbs, ", ")+" "+schema.GroupResource{Group: group, Resource: path}.String())
				}
			}
		}
	}
	return missing, nil
}

// denied asks verb by verb, because a review of all rules at once knows only RBAC, and only namespaces.
func denied(ctx context.Context, reviews authorization.AuthorizationV1Interface, about authorizationv1.ResourceAttributes, verbs []string) ([]string, error) {
	var denied []string
	for _, about.Verb = range verbs {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &about}}
		review, err := reviews.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			denied = append(denied, about.Verb)
		}
	}
	return denied, nil
}
