package backend

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	nfsPort       = 2049
	linstorExport = linstorPrefix + "/nfs-export"
)

// Export is where an NFS server has one volume's files.
type Export struct {
	Host string
	Port uint16
	Path string
}

// String returns a URL, in the form that Cozystack's attachments have.
func (e Export) String() string {
	return (&url.URL{Scheme: "nfs", Host: e.Address(), Path: e.Path}).String()
}

// Address returns the host and port.
func (e Export) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// ParseExport reads what String returns. The port may be left out.
func ParseExport(text string) (Export, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "nfs" {
		return Export{}, fmt.Errorf("%q is no URL of an NFS export", text)
	}
	export := Export{Host: parsed.Hostname(), Port: nfsPort, Path: parsed.Path}
	if parsed.Port() != "" {
		port, err := strconv.ParseUint(parsed.Port(), 10, 16)
		if err != nil || port == 0 {
			return Export{}, fmt.Errorf("the NFS export %q has no valid port", text)
		}
		export.Port = uint16(port)
	}
	return export.checked()
}

func (e Export) checked() (Export, error) {
	e.Host, e.Path = strings.ToLower(strings.Trim(e.Host, "[]")), path.Clean("/"+e.Path)
	if _, err := netip.ParseAddr(e.Host); err != nil && len(validation.IsDNS1123Subdomain(strings.TrimSuffix(e.Host, "."))) > 0 {
		return Export{}, fmt.Errorf("%q cannot be an NFS server", e.Host)
	}
	if e.Path == "/" {
		return Export{}, fmt.Errorf("the export is all of the server %s, and not one volume's folder", e.Host)
	}
	return e, nil
}

// ExportOf returns the export that a PersistentVolume holds, and never one with other volumes in it.
func ExportOf(pv *corev1.PersistentVolume) (Export, error) {
	export := Export{Port: nfsPort}
	for option := range strings.SplitSeq(strings.Join(pv.Spec.MountOptions, ","), ",") {
		if number, named := strings.CutPrefix(option, "port="); named {
			if port, _ := strconv.ParseUint(number, 10, 16); port > 0 {
				export.Port = uint16(port)
			}
		}
	}
	if source := pv.Spec.NFS; source != nil {
		export.Host, export.Path = source.Server, source.Path
		return export.checked()
	}
	attributes := map[string]string{}
	if source := pv.Spec.CSI; source != nil {
		for key, value := range source.VolumeAttributes {
			attributes[strings.ToLower(key)] = value
		}
		export.Host, export.Path = attributes["server"], attributes["share"]
		switch driver := withoutPrefix(source.Driver); {
		case attributes[linstorExport] != "":
			return ParseExport(attributes[linstorExport])
		case driver == cephNFS:
			return export.checked()
		case driver == driverNFS:
			folder := path.Clean("/" + attributes["subdir"])
			if folder == "/" {
				return Export{}, fmt.Errorf("PersistentVolume %s names no folder of its own in the share, which holds everyone's volumes", pv.Name)
			}
			export.Path += folder
			return export.checked()
		}
	}
	return Export{}, fmt.Errorf("PersistentVolume %s holds no NFS export", pv.Name)
}

// folderEach describes an NFS provisioner whose parameter may name a volume's folder. A name without any of the variables
// puts several volumes into one.
func folderEach(parameter string, variables ...string) describer {
	return func(class *storagev1.StorageClass) Traits {
		traits := remote("NFS", true)
		traits.Exports = true
		for key, pattern := range class.Parameters {
			if strings.EqualFold(key, parameter) && pattern != "" {
				traits.Exports = slices.ContainsFunc(variables, func(variable string) bool { return strings.Contains(pattern, variable) })
			}
		}
		return traits
	}
}
