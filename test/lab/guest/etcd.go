package guest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/test/bufconn"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// membership is the member list of a stacked etcd, which KubeadmControlPlane reads and edits as it scales.
// A tenant's data is in the lab's one real etcd.
type membership struct {
	etcdserverpb.UnimplementedClusterServer
	etcdserverpb.UnimplementedMaintenanceServer

	mu      sync.Mutex
	members []*etcdserverpb.Member // The first leads.
	lastID  uint64
	running map[string]*bufconn.Listener
}

func newMembership() *membership { return &membership{running: map[string]*bufconn.Listener{}} }

func (m *membership) add(hostname string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastID++
	m.members = append(m.members, &etcdserverpb.Member{ID: m.lastID, Name: hostname})
}

// serve answers for one member until ctx ends.
func (m *membership) serve(ctx context.Context, hostname string, authority controlplane.Authority) error {
	config, err := authority.ServerConfig()
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)))
	etcdserverpb.RegisterClusterServer(server, m)
	etcdserverpb.RegisterMaintenanceServer(server, m)
	listener := bufconn.Listen(64 << 10)
	go func() { _ = server.Serve(listener) }()
	context.AfterFunc(ctx, server.Stop)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.running[hostname] = listener
	return nil
}

func (m *membership) dial(hostname string) (net.Conn, error) {
	m.mu.Lock()
	listener := m.running[hostname]
	m.mu.Unlock()
	if listener == nil {
		return nil, fmt.Errorf("no etcd runs on %s", hostname)
	}
	return listener.Dial()
}

func header() *etcdserverpb.ResponseHeader { return &etcdserverpb.ResponseHeader{ClusterId: 1} }

func (m *membership) index(id uint64) int {
	return slices.IndexFunc(m.members, func(member *etcdserverpb.Member) bool { return member.ID == id })
}

func (m *membership) MemberList(context.Context, *etcdserverpb.MemberListRequest) (*etcdserverpb.MemberListResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &etcdserverpb.MemberListResponse{Header: header(), Members: slices.Clone(m.members)}, nil
}

func (m *membership) MemberRemove(_ context.Context, request *etcdserverpb.MemberRemoveRequest) (*etcdserverpb.MemberRemoveResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.index(request.ID)
	if i < 0 {
		return nil, rpctypes.ErrGRPCMemberNotFound
	}
	if len(m.members) == 1 {
		return nil, rpctypes.ErrGRPCMemberNotEnoughStarted
	}
	m.members = slices.Delete(m.members, i, i+1)
	return &etcdserverpb.MemberRemoveResponse{Header: header(), Members: slices.Clone(m.members)}, nil
}

func (m *membership) MoveLeader(_ context.Context, request *etcdserverpb.MoveLeaderRequest) (*etcdserverpb.MoveLeaderResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.index(request.TargetID)
	if i < 0 {
		return nil, rpctypes.ErrGRPCBadLeaderTransferee
	}
	m.members[0], m.members[i] = m.members[i], m.members[0]
	return &etcdserverpb.MoveLeaderResponse{Header: header()}, nil
}

func (m *membership) Status(context.Context, *etcdserverpb.StatusRequest) (*etcdserverpb.StatusResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &etcdserverpb.StatusResponse{Header: header(), Leader: m.members[0].ID}, nil
}

func (m *membership) Alarm(context.Context, *etcdserverpb.AlarmRequest) (*etcdserverpb.AlarmResponse, error) {
	return &etcdserverpb.AlarmResponse{Header: header()}, nil
}
