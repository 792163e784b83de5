package verify

import (
	"slices"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Result is how a step, a class or a run ended.
type Result string

// Only a step is Skipped or Interrupted, and only a class or a run is Incomplete.
const (
	Passed      Result = "passed"
	Failed      Result = "failed"
	Skipped     Result = "skipped"
	Interrupted Result = "interrupted"
	// Incomplete says that nothing failed, but that a step which applies was not taken to its end.
	Incomplete Result = "incomplete"
)

// Report is the output of `berth verify`. Its JSON is a public contract: fields may be added, and no list is ever null.
type Report struct {
	Run       string  `json:"run"`
	Namespace string  `json:"namespace"`
	Result    Result  `json:"result"`
	Classes   []Class `json:"classes"`
	// Withheld are the classes that no tenant would get. One of them is among Classes only if it was named.
	Withheld  []infrav1.WithheldClass `json:"withheld"`
	Leftovers []Leftover              `json:"leftovers"`
	Notes     []string                `json:"notes"`
}

// Class is the trial of one infra class.
type Class struct {
	Name string `json:"name"`
	// Zone is where the VM was kept, or empty if it could run anywhere.
	Zone   string `json:"zone"`
	Result Result `json:"result"`
	// Steps are the same for every class.
	Steps []Step `json:"steps"`
}

// Step is one step of a trial.
type Step struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Message is the cause of a failure, the reason for a skip, or what a step that passed saw.
	Message string  `json:"message"`
	Seconds float64 `json:"seconds"`

	// implied is true of a skip that an earlier step explains.
	implied bool
}

// Leftover is an object that the run could not remove.
type Leftover struct {
	Object string `json:"object"`
	// Command removes it.
	Command string `json:"command"`
}

func (r *Report) add(t *trial) {
	class := Class{Name: t.class.Name, Zone: t.place.Zone, Result: Passed, Steps: t.outcomes}
	if slices.ContainsFunc(class.Steps, func(s Step) bool { return s.Result == Failed }) {
		class.Result = Failed
	} else if t.incomplete {
		class.Result = Incomplete
	}
	r.Classes = append(r.Classes, class)
	for _, leftover := range t.leftovers {
		if !slices.Contains(r.Leftovers, leftover) {
			r.Leftovers = append(r.Leftovers, leftover)
		}
	}
	gravity := []Result{Passed, Incomplete, Failed}
	if slices.Index(gravity, class.Result) > slices.Index(gravity, r.Result) {
		r.Result = class.Result
	}
}

// Count returns how many classes have a result.
func (r *Report) Count(result Result) int {
	count := 0
	for _, class := range r.Classes {
		if class.Result == result {
			count++
		}
	}
	return count
}
