// Flavors writes clusterctl's cluster templates into a folder. They share one source, as they differ in a few lines each.
// kustomize cannot make them: it drops the quotes that keep a variable's value a string.
package main

import (
	"embed"
	"log"
	"os"
	"path/filepath"
	"strings"
	"text/template"
)

//go:embed *.tmpl
var sources embed.FS

// group is the control plane's machines, or a MachineDeployment's.
type group struct {
	Flavor, Name string
	// Size begins the names of the variables for cores, memory and the instancetype, and Class the one for the StorageClass.
	Size, Class string
}

// Instancetype returns the name of the variable that chooses the group's instancetype.
func (g group) Instancetype() string { return g.Size + "_INSTANCETYPE" }

// ControlPlane reports whether the group's machines run the API server.
func (g group) ControlPlane() bool { return g.Name == "control-plane" }

// BehindService reports whether the group needs the pod network only so that its Service can reach it.
func (g group) BehindService() bool { return g.Flavor == "multus" && g.ControlPlane() }

var flavors = []string{"", "zonal-storage", "migratable", "multus", "external-infra", "lb", "kccm", "kamaji", "talos", "topology"}

func main() {
	templates := template.Must(template.New("").Funcs(template.FuncMap{
		"group": func(flavor, name, size, class string) group { return group{flavor, name, size, class} },
		"ifSet": ifSet, "endIf": endIf, "unlessSet": unlessSet,
	}).ParseFS(sources, "*.tmpl"))

	render := func(name, flavor string) string {
		var text strings.Builder
		if err := templates.ExecuteTemplate(&text, name, flavor); err != nil {
			log.Fatal(err)
		}
		return text.String()
	}

	for _, flavor := range flavors {
		source := "cluster.tmpl"
		if flavor == "topology" {
			source = "topology.tmpl"
		}
		objects := render(source, flavor)
		text := render("summary.tmpl", flavor) + declarations(objects) + objects
		file := strings.TrimSuffix("cluster-template-"+flavor, "-") + ".yaml"
		if err := os.WriteFile(filepath.Join(os.Args[1], file), []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
