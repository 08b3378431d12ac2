SELECT * FROM ({each_resources}) AS found
