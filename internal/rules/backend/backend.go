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
	// SingleRegion volumes are usable throughout the region that they were made in.
	SingleRegion Locality = "SingleRegion"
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
	// Pools are the alternatives that the parameters confine the class to. Most backends name none.
	Pools []Pool
	// StorageZone is a zone of the storage that volumes are made in. The hosts' zones may have other names.
	StorageZone string
	// KeyPrefix is the domain of the labels that the driver gives hosts, if Pools or StorageZone are set.
	KeyPrefix string
	// ReadWriteMany tells whether CDI makes volumes that two hosts can share. A StorageProfile knows better.
	ReadWriteMany bool
	// Exports says that a ReadWriteMany filesystem of the class has an NFS export of its own, which its PersistentVolume holds.
	Exports bool
	// NeedsModes says that CDI knows no modes for the class, so that it works only if its StorageProfile was given some.
	NeedsModes bool
}

// Pool gives the values that a host's labels must have, by the labels' names without their domains.
type Pool map[string][]string

// The names in a Pool that stand for a place.
const (
	Region = "region"
	Zone   = "zone"
)

// Of returns the traits of a class.
func Of(class *storagev1.StorageClass) Traits {
	if describe, ok := provisioners[withoutPrefix(class.Provisioner)]; ok {
		return describe(class)
	}
	return Traits{Locality: Unknown, Reason: fmt.Sprintf("Berth does not know the provisioner %s", class.Provisioner)}
}

// withoutPrefix drops what installations put before a driver's name: a namespace for Ceph, and a protocol for Manila.
func withoutPrefix(provisioner string) string {
	for _, driver := range []string{cephRBD, cephFS, cephNFS, manilaDriver} {
		if strings.HasSuffix(provisioner, "."+driver) {
			return driver
		}
	}
	return provisioner
}
