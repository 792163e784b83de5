package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

const (
	providerUser = "provider"

	auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: [` + providerUser + `]}]`
)

func (w *world) auditLog(server string) string { return w.Path("logs", server+"-audit.log") }

// audit returns the provider's requests for objects, to either server, since a time. Health probes name no object.
func (w *world) audit(since time.Time) (events []auditv1.Event, _ error) {
	for _, server := range []string{w.management.Name, w.tenant.Name} {
		log, err := os.ReadFile(w.auditLog(server))
		if err != nil {
			return nil, err
		}
		// The last line may be half written.
		for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
			var event auditv1.Event
			if err := json.Unmarshal(line, &event); err != nil {
				return nil, err
			}
			if event.ObjectRef != nil && !event.RequestReceivedTimestamp.Time.Before(since) {
				events = append(events, event)
			}
		}
	}
	return events, nil
}

// tally counts requests by verb, resource and answer.
type tally map[string]int

// requests leaves out watches and leases.
func (w *world) requests(since time.Time) (tally, error) {
	events, err := w.audit(since)
	counts := tally{}
	for _, event := range events {
		if ref := event.ObjectRef; event.Verb != "watch" && ref.Resource != "leases" {
			counts[fmt.Sprint(event.Verb, " ", path.Join(ref.Resource, ref.Subresource), " ", event.ResponseStatus.Code)]++
		}
	}
	return counts, err
}

// awaitQuiet returns once the provider has made no request for a while, or has kept making them for ten times as long.
func (w *world) awaitQuiet() error {
	const while = 2 * time.Second
	for range 10 {
		since := time.Now()
		if err := w.sleep(while); err != nil {
			return err
		}
		if made, err := w.requests(since); err != nil || len(made) == 0 {
			return err
		}
	}
	return nil
}

func (t tally) total() (sum float64) {
	for _, n := range t {
		sum += float64(n)
	}
	return sum
}

func (t tally) String() string {
	var text strings.Builder
	for _, kind := range slices.SortedFunc(maps.Keys(t), func(a, b string) int { return cmp.Or(t[b]-t[a], strings.Compare(a, b)) }) {
		fmt.Fprintf(&text, "%7d %s\n", t[kind], kind)
	}
	return text.String()
}
