package serve

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/serve/fleet"
)

const maxPage = 100

// A query says which sandboxes to list.
type query struct {
	metadata  map[string]string
	states    []string
	template  string
	since     time.Time
	ascending bool
	limit     int
	after     *cursor
}

// A cursor is a place in the order of all sandboxes, so a page follows on from
// the last whatever has been created or killed between them.
type cursor struct {
	started int64
	id      string
}

func cursorOf(info fleet.Info) cursor { return cursor{info.Started.UnixNano(), info.ID} }

func (c cursor) String() string { return fmt.Sprintf("%d-%s", c.started, c.id) }

func parseQuery(raw string) (q query, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, badRequest("the query is not escaped properly; correct it")
	}
	q = query{template: values.Get("template"), limit: maxPage}
	if q.metadata, err = parseMetadata(values.Get("metadata")); err != nil {
		return q, badRequest("the metadata filter is not escaped properly; write it as key=value&other=value")
	}
	for state := range strings.SplitSeq(strings.Join(values["state"], ","), ",") {
		if state == "running" || state == "paused" {
			q.states = append(q.states, state)
		} else if state != "" {
			return q, badRequest("%.40q is not a state; write running or paused", state)
		}
	}
	if text := values.Get("startedAfter"); text != "" {
		if q.since, err = time.Parse(time.RFC3339, text); err != nil {
			return q, badRequest("startedAfter is not a time; write one such as 2026-01-02T15:04:05Z")
		}
	}
	order := values.Get("order")
	q.ascending = order == "asc"
	if order != "" && order != "asc" && order != "desc" {
		return q, badRequest("%.40q is not an order; write asc or desc", order)
	}
	if text := values.Get("limit"); text != "" {
		if q.limit, err = strconv.Atoi(text); err != nil || q.limit < 1 {
			return q, badRequest("the limit is not a number above 0; write one from 1 to %d", maxPage)
		}
		q.limit = min(q.limit, maxPage)
	}
	if text := values.Get("nextToken"); text != "" {
		digits, id, _ := strings.Cut(text, "-")
		started, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || !fleet.IsID(id) {
			return q, badRequest("nextToken is not one of this server's; pass the X-Next-Token of the page before")
		}
		q.after = &cursor{started, id}
	}
	return q, nil
}

// parseMetadata reads a query inside a query, whose parts the SDKs have escaped
// once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	again := func(s string) string {
		if plain, err := url.PathUnescape(s); err == nil {
			return plain
		}
		return s
	}
	metadata := map[string]string{}
	for key, values := range pairs {
		metadata[again(key)] = again(values[0])
	}
	return metadata, err
}

func (q query) compare(a, b cursor) int {
	if !q.ascending {
		a, b = b, a
	}
	return cmp.Or(cmp.Compare(a.started, b.started), strings.Compare(a.id, b.id))
}

func (q query) matches(info fleet.Info) bool {
	for key, want := range q.metadata {
		if got, ok := info.Metadata[key]; !ok || got != want {
			return false
		}
	}
	return (q.states == nil || slices.Contains(q.states, stateOf(info))) && (q.template == "" || q.template == info.Template) &&
		!info.Started.Before(q.since) && (q.after == nil || q.compare(cursorOf(info), *q.after) > 0)
}

// page returns the sandboxes that q asks for, and the token of the next page.
func (q query) page(infos []fleet.Info) (page []sandboxJSON, next string) {
	infos = slices.DeleteFunc(slices.Clone(infos), func(info fleet.Info) bool { return !q.matches(info) })
	slices.SortFunc(infos, func(a, b fleet.Info) int { return q.compare(cursorOf(a), cursorOf(b)) })
	if len(infos) > q.limit {
		infos = infos[:q.limit]
		next = cursorOf(infos[q.limit-1]).String()
	}
	page = []sandboxJSON{}
	for _, info := range infos {
		page = append(page, brief(info))
	}
	return page, next
}

func (s *Server) list(w *response, r *http.Request) error { return s.listAs(w, r, func(*query) {}) }

// listRunning is the older call, which has no pages.
func (s *Server) listRunning(w *response, r *http.Request) error {
	return s.listAs(w, r, func(q *query) { q.states, q.limit = []string{"running"}, 1<<30 })
}

func (s *Server) listAs(w *response, r *http.Request, adjust func(*query)) error {
	q, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		return err
	}
	adjust(&q)
	infos, err := s.fleet.List(r.Context())
	if err != nil {
		return err
	}
	page, next := q.page(infos)
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	reply(w, http.StatusOK, page)
	return nil
}
