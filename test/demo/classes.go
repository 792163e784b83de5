package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func (d *demo) showClasses(ctx context.Context) error {
	tenant, err := d.cluster.Tenant(ctx)
	if err != nil {
		return err
	}
	var (
		bridge  *infrav1.StorageBridge
		classes storagev1.StorageClassList
	)
	err = d.lab.Await(ctx, func(ctx context.Context) (err error) {
		if bridge, err = d.cluster.Bridge(ctx); err != nil {
			return err
		}
		if err := tenant.Client.List(ctx, &classes); err != nil {
			return err
		}
		if len(classes.Items) == 0 || len(classes.Items) != len(bridge.Status.Classes) {
			return errors.New("the StorageBridge has not propagated its classes")
		}
		return nil
	})
	if err != nil {
		return err
	}

	rows := [][]string{{"TENANT CLASS", "INFRA CLASS", "ZONES", "BINDING", "LIVE MIGRATION"}}
	for _, class := range classes.Items {
		rows = append(rows, classRow(class, bridge))
	}
	printTable(rows)
	rows = [][]string{{"WITHHELD", "REASON", "MESSAGE"}}
	for _, class := range bridge.Status.Withheld {
		rows = append(rows, []string{class.InfraClass, class.Reason, class.Message})
	}
	printTable(rows)
	return nil
}

func classRow(class storagev1.StorageClass, bridge *infrav1.StorageBridge) []string {
	name, zones, migration := class.Name, "any", "possible"
	if class.Annotations[storage.DefaultClassAnnotation] == "true" {
		name += " (default)"
	}
	if listed := allowedZones(class); len(listed) > 0 {
		zones = strings.Join(listed, ",")
	}
	if slices.ContainsFunc(bridge.Status.Classes, func(c infrav1.PropagatedClass) bool { return c.Name == class.Name && c.BlocksMigration }) {
		migration = "blocked while attached"
	}
	return []string{name, class.Parameters["infraStorageClassName"], zones, string(*class.VolumeBindingMode), migration}
}

func allowedZones(class storagev1.StorageClass) (zones []string) {
	for _, term := range class.AllowedTopologies {
		for _, requirement := range term.MatchLabelExpressions {
			if requirement.Key == corev1.LabelTopologyZone {
				zones = append(zones, requirement.Values...)
			}
		}
	}
	return zones
}
