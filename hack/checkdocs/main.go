// Checkdocs fails if a link in the manual leads nowhere, or if the code can set a condition reason that the manual lacks.
package main

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	codeBlock = regexp.MustCompile("(?s)```.*?```")
	link      = regexp.MustCompile(`\]\(([^):]+)\)`) // A URL has a colon.
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// notInAnchor is what GitHub drops from a heading.
	notInAnchor = regexp.MustCompile(`[^\w -]`)
	reason      = regexp.MustCompile(`(?m)^(?:\t|const )[rR]eason\w+ += "(\w+)"`)
)

func main() {
	faults, err := check(os.DirFS("."))
	if err != nil {
		faults = append(faults, err.Error())
	}
	if len(faults) > 0 {
		fmt.Fprintln(os.Stderr, strings.Join(faults, "\n"))
		os.Exit(1)
	}
}

func check(root fs.FS) (faults []string, _ error) {
	pages, reasons, manual := map[string]string{}, map[string]string{}, ""
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", ".tools", "bin", "dist", "test"}, name) {
			return fs.SkipDir
		}
		isPage := path.Ext(name) == ".md"
		if err != nil || !isPage && (path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go")) {
			return err
		}
		text, err := fs.ReadFile(root, name)
		if isPage {
			pages[name] = codeBlock.ReplaceAllString(string(text), "")
		}
		if strings.HasPrefix(name, "docs/") {
			manual += pages[name]
		}
		for _, match := range reason.FindAllSubmatch(text, -1) {
			reasons[string(match[1])] = name
		}
		return err
	})
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(root, target); err != nil || anchor != "" && !hasAnchor(pages[target], anchor) {
				faults = append(faults, fmt.Sprintf("%s: the link %s leads nowhere", name, match[1]))
			}
		}
	}
	for reason, file := range reasons {
		if !strings.Contains(manual, "`"+reason+"`") {
			faults = append(faults, fmt.Sprintf("%s: the reason %s is not in the manual", file, reason))
		}
	}
	slices.Sort(faults)
	return faults, err
}

func hasAnchor(page, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(page, -1), func(match []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor
	})
}
