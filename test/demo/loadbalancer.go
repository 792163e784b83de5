package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/test/lab"
)

func (d *demo) balance(ctx context.Context) error {
	tenant, err := d.cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	go d.cluster.Infra.ServeLoadBalancers(serving)

	service := lab.LoadBalancer("web", corev1.ServiceExternalTrafficPolicyCluster)
	if err := tenant.Client.Create(ctx, service); err != nil {
		return err
	}
	err = d.lab.Await(ctx, func(ctx context.Context) error {
		if err := tenant.Client.Get(ctx, client.ObjectKeyFromObject(service), service); err != nil || len(service.Status.LoadBalancer.Ingress) > 0 {
			return err
		}
		return errors.New("the tenant's Service has no address")
	})
	if err != nil {
		return err
	}
	backends, err := d.cluster.Backends(ctx, service)
	rows := [][]string{{"TENANT SERVICE", "ADDRESS", "INFRA SERVICE", "BACKEND", "VM"}}
	for _, backend := range backends {
		rows = append(rows, []string{service.Name, service.Status.LoadBalancer.Ingress[0].IP, network.InfraName(service), fmt.Sprint(backend.Address, ":", backend.Port), backend.VM})
	}
	printTable(rows)
	return err
}
