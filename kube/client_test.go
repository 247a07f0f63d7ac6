package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// servedBy returns a cluster whose API is an HTTP server on loopback, under a
// path as it is behind some proxies.
func servedBy(t *testing.T, api http.HandlerFunc) *cluster {
	server := httptest.NewServer(http.StripPrefix("/proxy", api))
	t.Cleanup(server.Close)
	base, _ := url.Parse(server.URL + "/proxy")
	return &cluster{client: &client{http: server.Client(), server: base, namespace: "space"}}
}

// inMemory is like servedBy with no network, so that a test can use fake time.
func inMemory(api http.HandlerFunc) *cluster {
	base := &url.URL{Scheme: "http", Host: "api.test"}
	return &cluster{client: &client{http: &http.Client{Transport: handlerTransport(api)}, server: base, namespace: "space"}}
}

type handlerTransport http.HandlerFunc

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if r.Context().Err() == nil {
		h(w, r)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

// refuse answers as the API server does.
func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		w.Header().Set("Retry-After", fmt.Sprint(seconds))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	json.NewEncoder(w).Encode(status)
}

func kind(resource string) schema.GroupResource { return schema.GroupResource{Resource: resource} }

func TestRequestsAsSent(t *testing.T) {
	sent := make(chan string, 1)
	c := servedBy(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent <- strings.TrimSpace(fmt.Sprintf("%s %s %s %s", r.Method, r.URL, r.Header.Get("Content-Type"), body))
		io.WriteString(w, `{"metadata": {"uid": "7"}}`)
	})
	want := func(err error, request string) {
		t.Helper()
		if got := <-sent; err != nil || got != request {
			t.Errorf("sent %s, %v\nwant %s", got, err, request)
		}
	}
	var p pod
	want(c.get(t.Context(), pods, "a.b", &p), `GET /api/v1/namespaces/space/pods/a.b`)
	want(c.create(t.Context(), records, object{"a": 1}, nil), `POST /api/v1/namespaces/space/configmaps application/json {"a":1}`)
	want(c.patch(t.Context(), pods, "a", object{"op": "add"}), `PATCH /api/v1/namespaces/space/pods/a application/json-patch+json [{"op":"add"}]`)
	want(c.delete(t.Context(), pods, "a", only(p.Metadata), nil), `DELETE /api/v1/namespaces/space/pods/a application/json {"preconditions":{"uid":"7"}}`)
	_, err := c.Logs(t.Context(), "a")
	want(err, `GET /api/v1/namespaces/space/pods/a/log?container=`+sandboxContainer+`&limitBytes=1048576&tailLines=40`)
}

func TestRefusalsHaveCategoryAndRemedy(t *testing.T) {
	for _, c := range []struct {
		answer   *apierrors.StatusError // nil is a proxy's plain 404
		category error
		text     string
	}{
		{apierrors.NewNotFound(kind("pods"), "a"), engine.ErrNotFound, `pods "a" not found`},
		{apierrors.NewNotFound(kind("namespaces"), "space"), nil, "set kubernetes.namespace"},
		{nil, nil, "could not find"},
		{apierrors.NewAlreadyExists(kind("pods"), "a"), engine.ErrConflict, "already exists"},
		{apierrors.NewConflict(kind("pods"), "a", errors.New("changed")), engine.ErrConflict, "changed"},
		{apierrors.NewUnauthorized(""), nil, "check that kubectl works"},
		{apierrors.NewForbidden(kind("pods"), "a", errors.New(`User "u" cannot get it`)), nil, "deploy/sandboxes.yaml"},
		{apierrors.NewForbidden(kind("pods"), "a", errors.New("exceeded quota: small")), nil, "exceeded quota: small"},
	} {
		err := servedBy(t, func(w http.ResponseWriter, r *http.Request) {
			if c.answer == nil {
				http.NotFound(w, r)
			} else {
				refuse(w, c.answer)
			}
		}).get(t.Context(), pods, "a", nil)
		if err == nil || !strings.Contains(err.Error(), c.text) {
			t.Errorf("got %v, want %q", err, c.text)
		}
		for _, category := range []error{engine.ErrNotFound, engine.ErrConflict} {
			if errors.Is(err, category) != (category == c.category) {
				t.Errorf("%v has the wrong category; want %v", err, c.category)
			}
		}
	}
}

func TestWhichFailuresAreTriedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		method          string
		answer          *apierrors.StatusError
		failures, tries int
		wait            time.Duration // at least
	}{
		"Retry-After":           {"POST", apierrors.NewTooManyRequests("busy", 3), 2, 3, 6 * time.Second},
		"Retry-After, for ever": {"GET", apierrors.NewServerTimeout(kind("pods"), "get", 1), 99, 11, 10 * time.Second},
		"quota's tally":         {"POST", apierrors.NewConflict(kind("resourcequotas"), "q", errors.New("changed")), 5, 6, 0},
		"failed read":           {"GET", apierrors.NewServiceUnavailable("restarting"), 99, 4, 0},
		"failed write":          {"POST", apierrors.NewServiceUnavailable("restarting"), 1, 1, 0},
		"conflict":              {"POST", apierrors.NewAlreadyExists(kind("pods"), "a"), 1, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries, began := 0, time.Now()
			_, err := inMemory(func(w http.ResponseWriter, r *http.Request) {
				tries++
				if body, _ := io.ReadAll(r.Body); string(body) != "{}" {
					t.Errorf("%s: try %d has the body %q", name, tries, body)
				}
				if tries <= c.failures {
					refuse(w, c.answer)
				}
			}).send(t.Context(), request{method: c.method, path: "a", body: object{}})
			if tries != c.tries || (err == nil) != (tries > c.failures) || time.Since(began) < c.wait {
				t.Errorf("%s: %d tries in %v ended with %v", name, tries, time.Since(began), err)
			}
		})
	}
}

func TestOnlyAReadIsRepeatedOnABrokenConnection(t *testing.T) {
	t.Parallel()
	var tries atomic.Int64
	c := servedBy(t, func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) <= 2 {
			panic(http.ErrAbortHandler)
		}
	})
	if err := c.create(t.Context(), pods, object{}, nil); !errors.As(err, new(*engine.UnavailableError)) || tries.Load() != 1 {
		t.Errorf("a write ended with %v after %d tries", err, tries.Load())
	}
	if err := c.get(t.Context(), pods, "a", nil); err != nil {
		t.Errorf("a read ended with %v", err)
	}
}

func TestListFollowsPages(t *testing.T) {
	pages := map[string]string{
		"":    `{"metadata": {"continue": "b=/"}, "items": [1, 2]}`,
		"b=/": `{"metadata": {"continue": "c"}, "items": []}`, // A filter can leave a page empty.
		"c":   `{"metadata": {}, "items": [3]}`,
	}
	c := servedBy(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("limit") != pageSize || r.FormValue("labelSelector") != "a=b" || r.Header.Get("Accept") != metadataOnly.Get("Accept") {
			t.Errorf("asked for %s with %v", r.URL, r.Header)
		}
		io.WriteString(w, pages[r.FormValue("continue")])
	})
	query := url.Values{"labelSelector": {"a=b"}}
	got, err := list[int](t.Context(), c.client, pods, query, metadataOnly)
	if err != nil || !slices.Equal(got, []int{1, 2, 3}) || len(query) != 1 {
		t.Errorf("got %v, %v, and the query is now %v", got, err, query)
	}
}

func TestFollowingAPodOutlivesABrokenWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watches := 0
		c := inMemory(func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("watch") == "" {
				io.WriteString(w, `{"metadata": {"name": "a", "uid": "1", "resourceVersion": "5"}}`)
				return
			}
			watches++
			if watches == 1 {
				refuse(w, apierrors.NewServiceUnavailable("restarting"))
			} else if r.FormValue("resourceVersion") == "5" {
				io.WriteString(w, `{"type": "DELETED", "object": {"metadata": {"uid": "1"}}}`)
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		from := &pod{Metadata: metadata{Name: "a", UID: "1", ResourceVersion: "4"}}
		if err := c.follow(ctx, from, func(p *pod) (bool, error) { return p == nil, nil }); err != nil {
			t.Errorf("the pod's deletion was not seen: %v", err)
		}
	})
}
