// Package backend knows the common storage provisioners: from a StorageClass alone, it tells from which hosts each of the
// class's volumes can be used. It leaves allowedTopologies and StorageProfiles to its callers.
package backend

import (
	"fmt"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
)

// Locality says from where one volume can be used.
type Locality string

// The localities, from the narrowest to the widest.
const (
	// Unknown promises nothing.
	Unknown Locality = "Unknown"
	// NodeLocal volumes are usable only on the hosts that hold their data.
	NodeLocal Locality = "NodeLocal"
	// SingleZone volumes are usable throughout the zone that they were made in. No other zone is certain.
	SingleZone Locality = "SingleZone"
	// Stretched volumes are usable in every zone of their class, wherever they were made.
	Stretched Locality = "Stretched"
	// Anywhere volumes are usable on every host that the class admits.
	Anywhere Locality = "Anywhere"
)

// Traits is what a class's provisioner and parameters say about its volumes.
type Traits struct {
	Locality Locality
	// Reason explains the locality, as a clause with no full stop.
	Reason string
	// Suspect marks an Unknown locality for which the parameters are the cause. ReadWriteMany proves nothing then.
	Suspect bool
	// Zones are the zones that the parameters confine the class to, sorted. Most backends name none.
	Zones []string
	// ReadWriteMany tells whether CDI makes volumes that two hosts can share. A StorageProfile knows better.
	ReadWriteMany bool
}

// Of returns the traits of a class.
func Of(class *storagev1.StorageClass) Traits {
	if describe, ok := provisioners[withoutCephPrefix(class.Provisioner)]; ok {
		return describe(class)
	}
	return Traits{Locality: Unknown, Reason: fmt.Sprintf("Berth does not know the provisioner %s", class.Provisioner)}
}

// withoutCephPrefix drops the namespace that Rook and ODF put in front of the names of Ceph's drivers.
func withoutCephPrefix(provisioner string) string {
	for _, driver := range []string{cephRBD, cephFS, cephNFS} {
		if strings.HasSuffix(provisioner, "."+driver) {
			return driver
		}
	}
	return provisioner
}
