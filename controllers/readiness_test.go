package controllers

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	cachetesting "k8s.io/client-go/tools/cache/testing"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func TestTheManagerIsNotReadyUntilItHasListedItsOwnKinds(t *testing.T) {
	g, caches, source := NewWithT(t), &informers{synced: map[string]toolscache.InformerSynced{}}, cachetesting.NewFakeControllerSource()
	caches.add(source, &unstructured.Unstructured{}, 0, nil)
	g.Expect(caches.check(nil)).To(Succeed())

	informer := caches.add(source, &infrav1.StorageBridge{}, 0, nil)
	g.Expect(caches.check(nil)).To(MatchError(ContainSubstring("StorageBridge")))
	go informer.RunWithContext(t.Context())
	g.Eventually(func() error { return caches.check(nil) }).WithTimeout(time.Minute).Should(Succeed())
}
