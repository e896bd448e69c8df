package shop

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"math/big"
	"net/http"
	"regexp"
	"strings"

	"github.com/twokey/twokey/internal/canon"
)

var (
	arithmetic       = regexp.MustCompile(`^[0-9+*/(). -]{1,500}$`)
	errNotArithmetic = errors.New("the expression must be numbers joined by + - * / and brackets")
)

// calculate works an expression out exactly, and rounds the result to cents.
func calculate(r *http.Request, _ []byte) answer {
	expression := r.URL.Query().Get("expression")
	// Go's parser would drop a comment.
	if !arithmetic.MatchString(expression) || strings.Contains(expression, "//") || strings.Contains(expression, "/*") {
		return refusal(http.StatusUnprocessableEntity, errNotArithmetic.Error())
	}
	tree, err := parser.ParseExpr(expression)
	if err != nil {
		return refusal(http.StatusUnprocessableEntity, errNotArithmetic.Error())
	}
	result, err := evaluate(tree)
	if err != nil {
		return refusal(http.StatusUnprocessableEntity, err.Error())
	}
	return answer{status: http.StatusOK, body: canon.Marshal(map[string]string{"result": result.FloatString(2)})}
}

func evaluate(node ast.Expr) (*big.Rat, error) {
	switch node := node.(type) {
	case *ast.BasicLit:
		if number, ok := new(big.Rat).SetString(node.Value); ok {
			return number, nil
		}
	case *ast.ParenExpr:
		return evaluate(node.X)
	case *ast.UnaryExpr:
		return operate(&ast.BasicLit{Value: "0"}, node.Op, node.X)
	case *ast.BinaryExpr:
		return operate(node.X, node.Op, node.Y)
	}
	return nil, errNotArithmetic
}

func operate(left ast.Expr, operator token.Token, right ast.Expr) (*big.Rat, error) {
	a, err := evaluate(left)
	if err != nil {
		return nil, err
	}
	b, err := evaluate(right)
	switch {
	case err != nil:
		return nil, err
	case operator == token.ADD:
		return a.Add(a, b), nil
	case operator == token.SUB:
		return a.Sub(a, b), nil
	case operator == token.MUL:
		return a.Mul(a, b), nil
	case b.Sign() == 0:
		return nil, errors.New("the expression divides by zero")
	}
	return a.Quo(a, b), nil
}
