package v1alpha1

// Berth's own labels and annotations.
const (
	// ClusterID is an annotation on a Cluster and a label on its infra objects. Unlike a UID it survives clusterctl move,
	// and unlike a name it is never reused.
	ClusterID = "berth.cluster.x-k8s.io/cluster-id"
	// ClusterIDSealAnnotation ties a ClusterID annotation to the namespace and name of its Cluster, which a copy changes.
	ClusterIDSealAnnotation = "berth.cluster.x-k8s.io/cluster-id-seal"
	// SharedWithAnnotation lists the other namespaces that may use a credential Secret, separated by commas. A * stands for any text.
	SharedWithAnnotation = "berth.cluster.x-k8s.io/shared-with"
	// UsedByAnnotation lists the other namespaces that were granted a credential Secret and still depend on it.
	UsedByAnnotation = "berth.cluster.x-k8s.io/used-by"
	// InheritedCredentialAnnotation names the Secret that a KubevirtMachine has from its cluster, and not from its template.
	InheritedCredentialAnnotation = "berth.cluster.x-k8s.io/inherited-credential"
	// DisposableAnnotation marks a tenant's volume or snapshot that does not keep its namespace from being deleted.
	DisposableAnnotation = "berth.cluster.x-k8s.io/disposable"
	// TenantStorageLabel is "true" on the DataVolumes and snapshots that a tenant may reach. Boot disks lack it.
	TenantStorageLabel = "berth.cluster.x-k8s.io/tenant-storage"
	// VolumeAnnotation records what a tenant was told about a volume or a snapshot.
	VolumeAnnotation = "berth.cluster.x-k8s.io/volume"
	// TenancyAnnotation records what a tenant made of a volume or a snapshot: its claim, policy and metadata.
	TenancyAnnotation = "berth.cluster.x-k8s.io/tenancy"
	// UnusedAnnotation marks a new DataVolume until a VM gets it or a PersistentVolume is seen for it, whichever comes first.
	UnusedAnnotation = "berth.cluster.x-k8s.io/unused"
	// PlacementAnnotation holds a VM's topology decision.
	PlacementAnnotation = "berth.cluster.x-k8s.io/placement"
	// MadeFromAnnotation is a digest of the part of a KubevirtMachine's spec that its VM was made from.
	MadeFromAnnotation = "berth.cluster.x-k8s.io/made-from"
	// AddressesAnnotation holds the static addresses that a VM was configured with.
	AddressesAnnotation = "berth.cluster.x-k8s.io/addresses"
	// AutoscalerLabelsAnnotation lists the entries that Berth added to a MachineDeployment's scale-from-zero labels.
	AutoscalerLabelsAnnotation = "berth.cluster.x-k8s.io/autoscaler-labels"
	// NodeAnnotation tells the CSI node plugin on a tenant Node its VM and zone.
	NodeAnnotation = "berth.cluster.x-k8s.io/node"
	// InfraAnnotation pins the infra cluster of an object, so that no other is taken for it.
	InfraAnnotation = "berth.cluster.x-k8s.io/infra"
	// InfraNamespaceAnnotation records where an object's infra objects were made, so that deletion looks there.
	InfraNamespaceAnnotation = "berth.cluster.x-k8s.io/infra-namespace"
	// ClassAnnotation marks a tenant StorageClass as one that the StorageBridge keeps.
	ClassAnnotation = "berth.cluster.x-k8s.io/class"
	// BridgeLabel marks the objects that run the CSI driver, in every cluster. Its value is the name of the Cluster.
	BridgeLabel = "berth.cluster.x-k8s.io/bridge"
	// AccountAnnotation records where a StorageBridge made its controller's infra account, so that deletion looks there.
	AccountAnnotation = "berth.cluster.x-k8s.io/account"
	// TokenAnnotation tells when the token in a Secret is due for renewal.
	TokenAnnotation = "berth.cluster.x-k8s.io/token"
	// TemplateKeysAnnotation lists the labels and annotations that a Service has from its template.
	TemplateKeysAnnotation = "berth.cluster.x-k8s.io/template-keys"
)

// Labels that CAPK puts on VMs. Other tools select on them, so Berth sets them too.
const (
	MachineNameLabel      = "capk.cluster.x-k8s.io/kubevirt-machine-name"
	MachineNamespaceLabel = "capk.cluster.x-k8s.io/kubevirt-machine-namespace"
	RoleLabel             = "cluster.x-k8s.io/role"

	RoleControlPlane = "control-plane"
	RoleWorker       = "worker"
)

// TerminalLabel is CAPK's way to declare a VM or VMI failed for good.
const TerminalLabel = "capk.cluster.x-k8s.io/vm-is-terminal"

// Finalizers, under CAPK's names so that either provider can finish what the other began.
const (
	ClusterFinalizer = "kubevirtcluster.infrastructure.cluster.x-k8s.io"
	MachineFinalizer = "kubevirtmachine.infrastructure.cluster.x-k8s.io"
)

// AccountFinalizer holds a StorageBridge until its controller's infra account is gone.
const AccountFinalizer = "berth.cluster.x-k8s.io/account"

// CSIDriverName is shared with kubevirt-csi, because the driver of an existing PersistentVolume cannot change.
const CSIDriverName = "csi.kubevirt.io"
