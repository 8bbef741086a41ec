name: fdrop
