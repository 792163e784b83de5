package e2e_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
)

// reportScript defines how a pod tells the witness of something. A migration breaks connections, so it tries again.
const reportScript = `set -eo pipefail
cd /data
report() { until timeout 20 wget -q -O /dev/null --post-data "$2" "$WITNESS/$1"; do sleep 1; done; }
`

// writeScript reports the checksum of what it meant to write, and only once that is durable. An I/O error ends it.
const writeScript = reportScript + `trap exit TERM
while n=$((n + 1)); do
	sum=$(head -c 32768 /dev/urandom | tee "$n" | sha256sum)
	sync "$n" .
	report written "${sum%-}$n"
	report size $(($(stat -f -c '%b * %S' .)))
	sleep 2
done`

const readScript = reportScript + `report read "$(sha256sum [0-9]*)"`

// witness hears from real pods what they wrote to a volume and read from it, as lines of sha256sum.
type witness struct {
	url string

	mu      sync.Mutex
	reports map[string][]string
}

func newWitness() *witness {
	GinkgoHelper()
	w := &witness{reports: map[string][]string{}}
	server := &httptest.Server{Listener: must(net.Listen("tcp", real.Gateway.String()+":0")), Config: &http.Server{Handler: w}}
	server.Start()
	DeferCleanup(server.Close)
	w.url = server.URL
	return w
}

func (w *witness) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	topic := strings.TrimPrefix(request.URL.Path, "/")
	w.reports[topic] = append(w.reports[topic], string(body))
}

func (w *witness) heard(topic string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.reports[topic])
}

// written returns the writes that are durable so far. One whose report was repeated counts once.
func (w *witness) written() []string { return slices.Compact(w.heard("written")) }

// filesystemSize returns the size that the writer last saw, in bytes.
func (w *witness) filesystemSize() (int64, error) {
	sizes := append([]string{"0"}, w.heard("size")...)
	return strconv.ParseInt(sizes[len(sizes)-1], 10, 64)
}

func (w *witness) expectMoreWrites(ctx context.Context) {
	GinkgoHelper()
	before := len(w.written())
	Eventually(ctx, func() int { return len(w.written()) }).Should(BeNumerically(">=", before+3))
}

// pod returns a Pod that runs a script on the claim of its name.
func (w *witness) pod(claim, script string) *corev1.Pod {
	pod := lab.Pod(claim, "")
	pod.Spec.HostNetwork, pod.Spec.RestartPolicy = true, corev1.RestartPolicyNever
	container := &pod.Spec.Containers[0]
	container.Image, container.Env = kubelet.BusyboxImage, []corev1.EnvVar{{Name: "WITNESS", Value: w.url}}
	// Kubernetes would read $$ and $(…) itself.
	container.Command = []string{"sh", "-c", strings.ReplaceAll(script, "$", "$$")}
	return pod
}

// expectToRead checks that a new pod finds every one of the writes on a claim.
func (w *witness) expectToRead(ctx context.Context, user storageUser, claim string, writes []string) {
	GinkgoHelper()
	Expect(writes).NotTo(BeEmpty())
	pod := w.pod(claim, readScript)
	user.add(ctx, pod)
	Eventually(ctx, reread(user, pod)).Should(HaveField("Status.Phase", BeElementOf(corev1.PodSucceeded, corev1.PodFailed)))
	Expect(reread(user, pod)(ctx)).To(HaveField("Status.Phase", corev1.PodSucceeded))
	reads := w.heard("read")
	Expect(strings.Split(reads[len(reads)-1], "\n")).To(ContainElements(writes))
	GinkgoWriter.Printf("%s in %s has all %d writes\n", claim, user.Name, len(writes))
	user.remove(ctx, pod)
}
