name: worst
threats: [deletion]
