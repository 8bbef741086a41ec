name: linf
