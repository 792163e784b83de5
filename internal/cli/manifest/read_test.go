package manifest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/capi-berth/berth/internal/cli/manifest"
)

const (
	head      = "apiVersion: storage.k8s.io/v1\nkind: StorageClass\n"
	body      = "metadata: {name: fast}\nprovisioner: example.com/disk\n"
	plain     = head + body + "parameters:\n  remote: \"false\"\n  version: \"1.10\"\n"
	jsonBody  = `"metadata": {"name": "fast"}, "provisioner": "example.com/disk", "parameters": {"remote": "false", "version": "1.10"}}`
	plainJSON = `{"apiVersion": "storage.k8s.io\/v1", "kind": "StorageClass", ` + jsonBody
)

func newReader() *manifest.Reader {
	return manifest.NewReader(storagev1.SchemeGroupVersion.WithKind("StorageClass"))
}

func read(text string) (*manifest.Reader, error) {
	r := newReader()
	return r, r.Read("in.yaml", strings.NewReader(text))
}

func encoded(e encoding.Encoding) string {
	text, _ := e.NewEncoder().String(strings.ReplaceAll(plain, "\n", "\r\n"))
	return text
}

var spellings = map[string]string{
	"CRLF":               strings.ReplaceAll(plain, "\n", "\r\n"),
	"joined with BOMs":   "\uFEFF" + plain + "---\n\uFEFF" + plain,
	"UTF-16":             encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
	"UTF-16, big-endian": encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
	"empty documents":    "# note\n---\n---\n# none\n--- # here\n" + plain + "...\n---\n",
	"other kinds":        "apiVersion: v1\nkind: ConfigMap\n---\napiVersion: example.com/v1\nkind: StorageClass\n---\n" + plain,
	"unquoted":           strings.ReplaceAll(plain, `"`, ""),
	"merged":             head + body + "parameters: {<<: [&a {remote: 'false', version: '2'}, *a], version: '1.10'}\n",
	"a List":             "apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(plain, "\n", "\n  "),
	"a typed list":       `{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClassList", "items": [{` + jsonBody + "]}",
	"a JSON stream":      `{"kind": "Secret", "note": "\ud83d\ude00", "none": null}` + "\n\t" + plainJSON + "[" + plainJSON + "]",
}

func TestEverySpellingGivesTheSameObject(t *testing.T) {
	want, err := read(plain)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	NewWithT(t).Expect(want.Objects).To(ConsistOf(HaveField("Parameters", map[string]string{"remote": "false", "version": "1.10"})))
	for name, text := range spellings {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(read(text)).To(HaveField("Objects", want.Objects)) })
	}
}

func bomb() string {
	text := "kind: ConfigMap\na0: &a0 [x]\n"
	for i := range 30 {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	return text
}

var refusals = map[string]string{
	"document 2: yaml: line":                 plain + "---\na: [",
	"document 2: json: line 2":               plainJSON + "\n{",
	`line 8: the key "apiVersion" appears`:   plain + plain,
	`the key "kind" appears twice`:           `{"kind": "A", "kind": "B"}`,
	"differs from the one in in.yaml":        plain + "---\n" + head + body,
	"item 1: line 2: the object has no kind": "kind: List\nitems: [{a: b}]",
	"expected an object":                     "hello",
	"apiVersion: storage.k8s.io/v1":          "kind: StorageClass\n" + body,
	"metadata.name is missing":               head,
	"provisioner is missing":                 head + "metadata: {name: fast}",
	`provisioner "a b" is not`:               head + "metadata: {name: fast}\nprovisioner: a b",
	"allowedTopologies":                      plain + "allowedTopologies: a",
	"neither Immediate nor":                  plain + "volumeBindingMode: Late",
	"render it first":                        head + "metadata: {name: {{ .Name }} }",
	"not tabs":                               head + "metadata:\n\tname: a",
	"or as UTF-16 with a byte order mark":    encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
	"so save the file as UTF-8":              encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)),
	"line 2 is not valid UTF-8":              "\n# caf\xe9\n" + plain,
	"line 1 is a Markdown fence":             "```yaml\n" + plain,
	"line 1 has a no-break space":            strings.Replace(plain, " ", "\u00a0", 1),
	`"StorageClass." cannot be a kind`:       "kind: StorageClass.",
	"NUL bytes":                              plain + "\x00",
	"aliases expand":                         bomb(),
	"document 1: the input is nested more":   strings.Repeat("[", 20000),
	"nested more than 200 levels":            "a: &a [*a]",
	"more than 200 levels deep":              strings.Repeat("[", 300) + strings.Repeat("]", 300),
}

func TestBadInputIsRefusedWithItsPlaceAndCause(t *testing.T) {
	for message, text := range refusals {
		_, err := read(text)
		NewWithT(t).Expect(err).To(MatchError(And(HavePrefix("in.yaml"), ContainSubstring(message))))
	}
}

func TestSizeIsLimitedOverAllInput(t *testing.T) {
	g := NewWithT(t)
	r, _ := read(plain)
	g.Expect(r.Read("more", strings.NewReader(strings.Repeat(" ", manifest.MaxSize)))).To(MatchError("more: the input is larger than 64 MiB"))
	_, err := read("[" + strings.Repeat("1,", 5_000_000) + "1]")
	g.Expect(err).To(MatchError(ContainSubstring("more than 4000000 values")))
	_, err = read("a: [" + strings.Repeat(strings.Repeat("[", 100)+strings.Repeat("]", 100)+",", 300_000) + "]")
	g.Expect(err).To(MatchError(ContainSubstring("more than 4000000 values")))
	_, err = read(head + body + "parameters: {a: " + strings.Repeat("x", 4<<20) + "}")
	g.Expect(err).To(MatchError(ContainSubstring("larger than the 3 MiB that an API server takes")))
}

func TestSeparatorsInATextAreNoValues(t *testing.T) {
	NewWithT(t).Expect(read("{apiVersion: v1, kind: ConfigMap, data: {csv: '" + strings.Repeat(",", 8<<20) + "'}}\n---\n" + plain)).To(HaveField("Objects", HaveLen(1)))
}

func TestWhatKubectlWouldRefuseIsWarnedOf(t *testing.T) {
	NewWithT(t).Expect(read(head + body + "parameters: {a: no}\nallowedTopology: []")).To(HaveField("Warnings",
		ConsistOf(ContainSubstring("line 5: no is read as text"), ContainSubstring(`unknown field "allowedTopology"`))))
}

func TestAnEmptyFileIsWarnedOf(t *testing.T) {
	NewWithT(t).Expect(read("\n")).To(HaveField("Warnings", ConsistOf("in.yaml: it is empty")))
}

func TestAnUnquotedYesIsTrueWhereAFlagBelongs(t *testing.T) {
	NewWithT(t).Expect(read(plain + "allowVolumeExpansion: yes")).To(HaveField("Objects", ConsistOf(HaveField("AllowVolumeExpansion", HaveValue(BeTrue())))))
}

func write(g Gomega, folder string, files map[string]string) {
	for name, text := range files {
		g.Expect(os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700)).To(Succeed())
		g.Expect(os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600)).To(Succeed())
	}
}

func TestAFoldersOtherFilesArePassedOverWithAWarning(t *testing.T) {
	g, folder, r := NewWithT(t), t.TempDir(), newReader()
	others := map[string]string{
		"kustomization.yaml": "resources: [class.yaml]\npatches: [{path: bigger.yaml}]",
		"bigger.yaml":        head + "metadata: {name: fast}\nallowVolumeExpansion: true",
		"operations.json":    `[{"op": "remove", "path": "/parameters"}]`,
		"chart/Chart.yaml":   "apiVersion: v2\nname: storage",
		"chart/values.yaml":  "kind: DaemonSet\nstorageClass: {create: true}",
	}
	write(g, folder, others)
	write(g, folder, map[string]string{"class.yaml": plain, "chart/templates/class.yaml": "{{- if .Values.create }}"})
	g.Expect(r.ReadPath(folder)).To(Succeed())
	g.Expect(r.Objects).To(HaveLen(1))
	g.Expect(r.Warnings).To(And(HaveLen(len(others)+1), HaveEach(ContainSubstring("passed over"))))

	write(g, folder, map[string]string{"slip.yaml": "apiVersion: storage.k8s.io/v1\n" + body})
	g.Expect(newReader().ReadPath(folder)).To(MatchError(ContainSubstring("slip.yaml, document 1: line 1: the object has no kind")))
}

func TestAFolderIsReadDownToItsVisibleManifests(t *testing.T) {
	g := NewWithT(t)
	folder := t.TempDir()
	g.Expect(newReader().ReadPath(folder)).To(MatchError(ContainSubstring("no .yaml")))
	write(g, folder, map[string]string{"a/b.YML": plain, "README.md": "[", ".git/c.json": "[", "._b.yaml": "["})
	r := newReader()
	g.Expect(r.ReadPath(folder)).To(Succeed())
	g.Expect(r.Objects).To(HaveLen(1))
}

func FuzzReader(f *testing.F) {
	for _, seeds := range []map[string]string{spellings, refusals} {
		for _, text := range seeds {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		g := NewWithT(t)
		r, err := read(text)
		if err != nil {
			g.Expect(err.Error()).To(HavePrefix("in.yaml"))
			return
		}
		// Whatever is accepted is accepted again, and adds nothing.
		count := len(r.Objects)
		if err := r.Read("again", strings.NewReader(text)); err != nil {
			g.Expect(err).To(MatchError(ContainSubstring("MiB")))
		}
		g.Expect(r.Objects).To(HaveLen(count))
	})
}
