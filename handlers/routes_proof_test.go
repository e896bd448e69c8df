package handlers

var proofAccess = map[string]access{
	"GET /proof":                {toSignIn, toSignIn, toSignIn, 403, 403, 200, 403},
	"GET /proof/key":            {toSignIn, toSignIn, toSignIn, 403, 403, 200, 403},
	"GET /proof/checkpoint":     {toSignIn, toSignIn, toSignIn, 403, 403, 200, 403},
	"GET /actions/:id/evidence": {toSignIn, toSignIn, toSignIn, 200, 404, 200, 200},
}
