package node

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func TestTheLayoutIsDecidedOnceAndNoFileMoves(t *testing.T) {
	const root, data = infrav1.LayoutRoot, infrav1.LayoutData
	for name, c := range map[string]struct {
		files         []string
		share         share
		inUse         infrav1.ShareLayout
		want, refusal string
	}{
		"a new volume":                     {share: share{layout: data}, want: "data"},
		"Cozystack's, empty":               {share: share{hint: data}, want: "."},
		"Cozystack's, before v1.2":         {files: []string{"a", "b/c"}, share: share{hint: data}, want: "."},
		"a user's file named data":         {files: []string{"data"}, want: "."},
		"only data":                        {files: []string{"data/a"}, refusal: "takeoverLayout"},
		"only data, since v1.2":            {files: []string{"data/a"}, share: share{hint: data}, want: "data"},
		"only data, before v1.2":           {files: []string{"data/a"}, share: share{hint: root}, want: "."},
		"only data, which a pod has":       {files: []string{"data/a"}, inUse: data, share: share{hint: root}, want: "data"},
		"data and more":                    {files: []string{"a", "data/a"}, share: share{hint: data}, refusal: infrav1.LayoutAnnotation},
		"data and more, which a pod has":   {files: []string{"a", "data/a"}, inUse: root, share: share{hint: data}, want: "."},
		"data and more, as operator says":  {files: []string{"a", "data/a"}, share: share{layout: data}, want: "data"},
		"no data, though operator says so": {files: []string{"a"}, share: share{layout: data}, refusal: "no such folder"},
	} {
		t.Run(name, func(t *testing.T) {
			g, export := NewWithT(t), t.TempDir()
			files := append([]string{"disk.img", "lost+found/1"}, c.files...)
			for _, file := range files {
				g.Expect(os.MkdirAll(filepath.Dir(filepath.Join(export, file)), 0o755)).To(Succeed())
				g.Expect(os.WriteFile(filepath.Join(export, file), nil, 0o600)).To(Succeed())
			}
			folder, err := c.share.layOut("pvc-1", export, c.inUse)
			for _, file := range files {
				g.Expect(filepath.Join(export, file)).To(BeARegularFile())
			}
			if c.refusal != "" {
				g.Expect(err).To(MatchError(ContainSubstring(c.refusal)))
				g.Expect((&share{layout: root}).layOut("pvc-1", export, "")).To(Equal(export), "the operator's word ends the refusal")
				return
			}
			g.Expect(folder, err).To(Equal(filepath.Join(export, c.want)))
			// Neither what users write later nor another node's hint changes it.
			g.Expect(os.MkdirAll(filepath.Join(export, "later", "data"), 0o755)).To(Succeed())
			for _, hint := range []infrav1.ShareLayout{root, data} {
				g.Expect((&share{hint: hint}).layOut("pvc-1", export, "")).To(Equal(folder))
			}
		})
	}
}

func TestALinkNamedDataIsNeverFollowed(t *testing.T) {
	g, export, nodes := NewWithT(t), t.TempDir(), t.TempDir()
	g.Expect(os.Symlink(nodes, filepath.Join(export, "data"))).To(Succeed())
	g.Expect(os.Symlink("Data", filepath.Join(export, layoutMark))).To(Succeed())
	g.Expect((&share{}).layOut("pvc-1", export, "")).Error().To(MatchError(ContainSubstring("no such folder")))
}
