package driver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2/textlogger"
)

type scripted struct {
	csi.UnimplementedControllerServer
	run func() error
}

func (s scripted) DeleteVolume(context.Context, *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, s.run()
}

type served struct {
	csi.ControllerClient
	socket  string
	log     *gbytes.Buffer
	stop    context.CancelFunc
	stopped chan error
}

// socketPath is short, unlike a path in t.TempDir: a socket's may have about 100 bytes.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "csi")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "csi.sock")
}

func serve(t *testing.T, run func() error, extra ...grpc.UnaryServerInterceptor) served {
	g := NewWithT(t)
	s := served{socket: socketPath(t), log: gbytes.NewBuffer(), stopped: make(chan error, 1)}
	server := NewServer(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(s.log), textlogger.Verbosity(4))), extra...)
	csi.RegisterControllerServer(server, scripted{run: run})
	listener, err := Listen("unix://" + s.socket)
	g.Expect(err).NotTo(HaveOccurred())
	ctx, stop := context.WithCancel(t.Context())
	s.stop = stop
	go func() { s.stopped <- Serve(ctx, server, listener) }()

	conn, err := grpc.NewClient("unix://"+s.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { conn.Close() })
	s.ControllerClient = csi.NewControllerClient(conn)
	return s
}

func TestEveryOutcomeHasACodeAndALogLineWithoutSecrets(t *testing.T) {
	for want, run := range map[codes.Code]func() error{
		codes.OK:               func() error { return nil },
		codes.Internal:         func() error { return errors.New("plain") },
		codes.NotFound:         func() error { return fmt.Errorf("wrapped: %w", status.Error(codes.NotFound, "gone")) },
		codes.DeadlineExceeded: func() error { return fmt.Errorf("waiting: %w", context.DeadlineExceeded) },
	} {
		t.Run(want.String(), func(t *testing.T) {
			g := NewWithT(t)
			s := serve(t, run)
			_, err := s.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: "pvc-1", Secrets: map[string]string{"key": "hunter2"}})
			g.Expect(status.Code(err)).To(Equal(want))
			g.Expect(string(s.log.Contents())).To(And(ContainSubstring("pvc-1"), Not(ContainSubstring("hunter2"))))
		})
	}
}

func TestAPanicFailsOnlyItsCallAndExtraInterceptorsSeeTheCode(t *testing.T) {
	g := NewWithT(t)
	seen := make(chan codes.Code, 1)
	s := serve(t, func() error { panic("boom") },
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			response, err := handler(ctx, request)
			seen <- status.Code(err)
			return response, err
		})
	for range 2 {
		g.Expect(s.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{})).Error().To(MatchError(ContainSubstring("boom")))
		g.Expect(seen).To(Receive(Equal(codes.Internal)))
	}
}

func TestStoppingLetsACallInFlightFinish(t *testing.T) {
	g := NewWithT(t)
	entered, finish, result := make(chan struct{}), make(chan error), make(chan error)
	s := serve(t, func() error { close(entered); return <-finish })
	go func() {
		_, err := s.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{})
		result <- err
	}()
	<-entered
	s.stop()
	g.Eventually(s.socket, "1m").ShouldNot(BeAnExistingFile())
	finish <- nil
	g.Expect(<-result).To(Succeed())
	g.Expect(<-s.stopped).To(Succeed())
}

func TestListenReplacesAStaleSocketInEveryEndpointForm(t *testing.T) {
	g := NewWithT(t)
	socket := socketPath(t)
	for _, scheme := range []string{"", "unix:", "unix://"} {
		listener, err := Listen(scheme + socket)
		g.Expect(err).NotTo(HaveOccurred())
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
		g.Expect(listener.Close()).To(Succeed())
	}
}

func TestListenRefusesWhatIsNotASocket(t *testing.T) {
	g := NewWithT(t)
	file := socketPath(t)
	g.Expect(os.WriteFile(file, []byte("data"), 0o600)).To(Succeed())
	g.Expect(Listen(file)).Error().To(MatchError(ContainSubstring("is not a socket")))
	g.Expect(file).To(BeARegularFile())
	g.Expect(Listen("tcp://127.0.0.1:0")).Error().To(MatchError(ContainSubstring("unix socket")))
}
