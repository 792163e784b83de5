package controlplane

import (
	"context"
	"net/http"
)

// Etcd is one store for any number of API servers.
type Etcd struct {
	supervisor *Supervisor
	url        string
}

// StartEtcd starts a store and waits for it.
func (s *Supervisor) StartEtcd(ctx context.Context) (*Etcd, error) {
	address, err := FreeAddress(Loopback)
	if err != nil {
		return nil, err
	}
	url := "http://" + address.String()
	process, err := s.Start(Command{Name: "etcd", Path: Tool("etcd"), Env: s.ToolEnv, Args: []string{
		"--data-dir=" + s.Path("etcd"),
		"--listen-client-urls=" + url,
		"--advertise-client-urls=" + url,
		"--listen-peer-urls=http://127.0.0.1:0",
		"--unsafe-no-fsync",
		"--log-level=warn",
	}})
	if err != nil {
		return nil, err
	}
	return &Etcd{supervisor: s, url: url}, process.Await(ctx, Answers(http.DefaultClient, url+"/readyz"))
}
