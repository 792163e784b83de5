// Flavors writes clusterctl's cluster templates into a folder. They share one source, as they differ in a few lines each.
// kustomize cannot make them: it drops the quotes that keep a variable's value a string.
package main

import (
	"bytes"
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
	// Size begins the names of the variables for cores and memory, and Class the one for the StorageClass.
	Size, Class string
}

func main() {
	templates := template.Must(template.New("").Funcs(template.FuncMap{
		"group": func(flavor, name, size, class string) group { return group{flavor, name, size, class} },
	}).ParseFS(sources, "*.tmpl"))

	for _, flavor := range []string{"", "zonal-storage", "external-infra", "lb", "kccm", "kamaji", "talos"} {
		var text bytes.Buffer
		if err := templates.ExecuteTemplate(&text, "cluster.tmpl", flavor); err != nil {
			log.Fatal(err)
		}
		file := strings.TrimSuffix("cluster-template-"+flavor, "-") + ".yaml"
		if err := os.WriteFile(filepath.Join(os.Args[1], file), text.Bytes(), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
