package web

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const defaultPage, maxPage = 100, 10_000

// Page sorts a list, the newest first unless the query's `order` is "asc", and cuts it as `limit` and `nextToken` ask.
// A token is the place of the last item given, so a page repeats and skips nothing when items come and go.
func Page[T any](w http.ResponseWriter, r *http.Request, items []T, place func(T) (time.Time, string)) ([]T, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, Fail(http.StatusBadRequest, "limit must be from 1 to %d", maxPage)
	}
	direction, known := map[string]int{"asc": 1, "desc": -1, "": -1}[query.Get("order")]
	if !known {
		return nil, Fail(http.StatusBadRequest, `order must be "asc" or "desc"`)
	}
	token := func(item T) string {
		made, id := place(item)
		return fmt.Sprintf("%020d-%s", made.UnixNano(), id)
	}
	if last := query.Get("nextToken"); last != "" {
		items = slices.DeleteFunc(items, func(item T) bool { return direction*cmp.Compare(token(item), last) <= 0 })
	}
	slices.SortFunc(items, func(a, b T) int {
		madeA, idA := place(a)
		madeB, idB := place(b)
		return direction * cmp.Or(cmp.Compare(madeA.UnixNano(), madeB.UnixNano()), cmp.Compare(idA, idB))
	})
	if len(items) > limit {
		items = items[:limit]
		w.Header().Set("X-Next-Token", token(items[limit-1]))
	}
	return append([]T{}, items...), nil
}
