package handlers

var reportsAccess = map[string]access{
	"GET /history": {toSignIn, toSignIn, toSignIn, 200, 200, 200, 200},
}
