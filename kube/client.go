package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/hutch-sandbox/hutch/internal/engine"
)

// A client speaks plain JSON to the API, through client-go's REST client. The
// typed clients would add milliseconds to the start of every hutch command, on
// any engine.
type client struct {
	config              *rest.Config
	http                *http.Client
	server              *url.URL
	namespace, endpoint string
}

// object is JSON to send.
type object = map[string]any

type metadata struct {
	Name, UID, ResourceVersion string
	CreationTimestamp          time.Time
	DeletionTimestamp          time.Time
}

// A resource is the path of a kind of object, with %s for the namespace.
type resource string

const (
	pods     resource = "api/v1/namespaces/%s/pods"
	records  resource = "api/v1/namespaces/%s/configmaps"
	claims   resource = "api/v1/namespaces/%s/persistentvolumeclaims"
	events   resource = "api/v1/namespaces/%s/events"
	leases   resource = "apis/coordination.k8s.io/v1/namespaces/%s/leases"
	policies resource = "apis/networking.k8s.io/v1/namespaces/%s/networkpolicies"
)

// path is that of a resource in the client's namespace, or of something below it.
func (c *client) path(r resource, below ...string) string {
	return strings.Join(append([]string{fmt.Sprintf(string(r), c.namespace)}, below...), "/")
}

// content teaches the REST client the one type that it must decode, which is
// the Status in a refusal.
var content = sync.OnceValue(func() rest.ClientContentConfig {
	scheme := runtime.NewScheme()
	meta.AddToGroupVersion(scheme, meta.Unversioned)
	codecs := serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.ClientContentConfig{ContentType: runtime.ContentTypeJSON, Negotiator: runtime.NewClientNegotiator(codecs, meta.Unversioned)}
})

// A request is one call of the API.
type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         any // is sent as JSON, unless it is nil
}

// build returns a request that client-go will send again when the server says
// Retry-After, and when the connection of a GET breaks. It has no rate limit.
func (c *client) build(r request) *rest.Request {
	built := rest.NewRequestWithClient(c.server, "", content(), c.http).
		WarningHandler(rest.NoWarnings{}).Verb(r.method).AbsPath("/", r.path)
	if r.body != nil {
		data, _ := json.Marshal(r.body)
		built.Body(data).SetHeader("Content-Type", runtime.ContentTypeJSON)
	}
	for name, values := range r.header {
		built.SetHeader(name, values...)
	}
	for name, values := range r.query {
		for _, value := range values {
			built.Param(name, value)
		}
	}
	return built
}

// A refusal is the API's answer to a request that it did not carry out. It adds
// hutch's remedies, and the engine's categories, to what apierrors can tell.
type refusal struct{ *apierrors.StatusError }

func (r refusal) Unwrap() error { return r.StatusError }

func (r refusal) Error() string {
	switch message := r.ErrStatus.Message; {
	case apierrors.IsUnauthorized(r):
		return "the cluster does not accept these credentials; check that kubectl works"
	case apierrors.IsForbidden(r) && strings.Contains(message, " cannot "):
		return message + "; grant the role in hutch's deploy/sandboxes.yaml"
	case apierrors.IsNotFound(r) && r.about("namespaces"):
		return message + "; create it, or set kubernetes.namespace"
	default:
		return message
	}
}

func (r refusal) Is(target error) bool {
	switch target {
	case engine.ErrNotFound:
		// A 404 with no Status may be a proxy's, and says nothing of the object.
		return apierrors.IsNotFound(r) && !apierrors.IsUnexpectedServerError(r) && !r.about("namespaces")
	case engine.ErrConflict:
		return apierrors.IsConflict(r) || apierrors.IsAlreadyExists(r)
	}
	return false
}

func (r refusal) about(kind string) bool {
	return r.ErrStatus.Details != nil && r.ErrStatus.Details.Kind == kind
}

func absent(err error) bool { return errors.Is(err, engine.ErrNotFound) }

// unless drops an error that says that the work was done already.
func unless(done, err error) error {
	if errors.Is(err, done) {
		return nil
	}
	return err
}

// requestTimeout is a little longer than the API server's own limit.
const requestTimeout = 70 * time.Second

// send returns the body of a successful response.
func (c *client) send(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(withoutLogging(ctx), requestTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		result := c.build(r).Do(ctx)
		err := c.explain(ctx, result.Error())
		if err == nil {
			return result.Raw()
		} else if attempt >= attempts(r, err) {
			return nil, err
		}
		if err := sleep(ctx, rand.N(time.Duration(attempt)*500*time.Millisecond)); err != nil {
			return nil, err
		}
	}
}

// attempts is how often to try a request that fails with err. It covers the two
// passing failures that have no Retry-After, and that client-go so leaves alone.
func attempts(r request, err error) int {
	refused, ok := errors.AsType[refusal](err)
	_, wasRetried := apierrors.SuggestsClientDelay(err)
	switch {
	case !ok || wasRetried:
		return 1
	case apierrors.IsConflict(err) && refused.about("resourcequotas"):
		return 12 // Objects that are made at once contend for their quota's tally.
	case r.method == http.MethodGet && refused.ErrStatus.Code >= 500:
		return 4 // A load balancer answers so while an API server restarts.
	}
	return 1
}

// withoutLogging keeps client-go from printing errors that it also returns.
func withoutLogging(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// explain turns an error of client-go's into one of the engine's.
func (c *client) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	} else if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return refusal{status}
	}
	return c.unreachable(ctx, err)
}

func (c *client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	} else if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	return &engine.UnavailableError{Engine: "Kubernetes", Tried: []string{c.server.Host + ": " + err.Error()}, Remedy: "Check that kubectl works."}
}

// do decodes the response into out, which may be nil.
func (c *client) do(ctx context.Context, r request, out any) error {
	data, err := c.send(ctx, r)
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal(data, out)
}

func (c *client) get(ctx context.Context, r resource, name string, out any) error {
	return c.do(ctx, request{method: http.MethodGet, path: c.path(r, name)}, out)
}

func (c *client) create(ctx context.Context, r resource, body object, out any) error {
	return c.do(ctx, request{method: http.MethodPost, path: c.path(r), body: body}, out)
}

// patch applies JSON Patch operations, all or none. If one of them is a test
// that fails, the error is [apierrors.IsInvalid].
func (c *client) patch(ctx context.Context, r resource, name string, operations ...object) error {
	header := http.Header{"Content-Type": {string(types.JSONPatchType)}}
	return c.do(ctx, request{method: http.MethodPatch, path: c.path(r, name), header: header, body: operations}, nil)
}

func (c *client) delete(ctx context.Context, r resource, name string, options object, out any) error {
	return c.do(ctx, request{method: http.MethodDelete, path: c.path(r, name), body: options}, out)
}

// only returns options that delete this object, and not a later one of its name.
func only(m metadata) object { return object{"preconditions": object{"uid": m.UID}} }

// metadataOnly asks for a list without the objects' bodies.
var metadataOnly = http.Header{"Accept": {"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}}

// pageSize is kubectl's. It bounds the API server's memory for one answer.
const pageSize = "500"

// list returns every object that matches a query, a page at a time.
func list[T any](ctx context.Context, c *client, r resource, query url.Values, header http.Header) (all []T, err error) {
	paged := url.Values{"limit": {pageSize}}
	maps.Copy(paged, query)
	for {
		var page struct {
			Metadata meta.ListMeta
			Items    []T
		}
		if err := c.do(ctx, request{method: http.MethodGet, path: c.path(r), query: paged, header: header}, &page); err != nil {
			return nil, err
		}
		all = append(all, page.Items...)
		if page.Metadata.Continue == "" {
			return all, nil
		}
		paged.Set("continue", page.Metadata.Continue)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// detached is a context for clean-up, which goes on after the caller gives up.
func detached(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
}
