packages: [{local: utils}]
