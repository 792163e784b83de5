package controller

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A token names the first entry of its page rather than a position, so that a deletion between pages skips nothing.
const tokenPrefix = "from:"

type pageRequest interface {
	GetStartingToken() string
	GetMaxEntries() int32
}

// page returns the requested part of a list that is sorted by ID, and the token for the rest.
func page[T any](sorted []T, request pageRequest, id func(T) string) (entries []T, next string, err error) {
	limit := int(request.GetMaxEntries())
	if limit < 0 {
		return nil, "", invalid("max_entries cannot be negative")
	}
	first, ours := strings.CutPrefix(request.GetStartingToken(), tokenPrefix)
	if first != "" && !ours {
		return nil, "", status.Errorf(codes.Aborted, "%q is not a token of this driver", first)
	}
	start, _ := slices.BinarySearchFunc(sorted, first, func(entry T, first string) int { return strings.Compare(id(entry), first) })
	entries = sorted[start:]
	if limit == 0 || len(entries) <= limit {
		return entries, "", nil
	}
	return entries[:limit], tokenPrefix + id(entries[limit]), nil
}
