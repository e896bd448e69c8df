package shop

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/canon"
)

type address struct {
	Line1   string `json:"address1"`
	Line2   string `json:"address2"`
	City    string `json:"city"`
	State   string `json:"state"`
	Zip     string `json:"zip"`
	Country string `json:"country"`
}

func (a address) fields() (map[string]string, error) {
	if slices.Contains([]string{a.Line1, a.City, a.State, a.Zip, a.Country}, "") {
		return nil, errors.New("an address needs address1, city, state, zip and country")
	}
	return map[string]string{"address1": a.Line1, "address2": a.Line2, "city": a.City, "state": a.State, "zip": a.Zip, "country": a.Country}, nil
}

// moveCustomer changes the default address, and that of no order.
func (s *Shop) moveCustomer(r *http.Request, body []byte) answer {
	customer, ok := s.customers[r.PathValue("id")]
	if !ok {
		return refusal(http.StatusNotFound, noCustomer)
	}
	if isStale(r, etagOf(customer)) {
		return refusal(http.StatusPreconditionFailed, "the customer has changed")
	}
	var to address
	err := json.Unmarshal(body, &to)
	if err != nil {
		return refusal(http.StatusBadRequest, err.Error())
	}
	if customer.Address, err = to.fields(); err != nil {
		return refusal(http.StatusUnprocessableEntity, err.Error())
	}
	s.customers[customer.ID] = customer
	return answer{status: http.StatusCreated, body: canon.Marshal(customer)}
}

// handOff takes a case for the shop's staff. The list of writes is their queue.
func (s *Shop) handOff(_ *http.Request, body []byte) answer {
	var handoff struct {
		ID      string `json:"id"`
		Summary string `json:"summary"`
	}
	if json.Unmarshal(body, &handoff) != nil || handoff.Summary == "" {
		return refusal(http.StatusBadRequest, "a handoff needs a summary")
	}
	handoff.ID = fmt.Sprintf("case_%d", len(s.writes)+1)
	return answer{status: http.StatusCreated, body: canon.Marshal(handoff)}
}
