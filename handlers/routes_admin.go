package handlers

import "github.com/gin-gonic/gin"

func (s *Server) routeAdmin(_ *gin.Engine) {}
