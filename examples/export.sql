-- One day of orders, joined with a CSV file, into one Parquet partition.
-- ${shop} is a MongoDB URI or a mongodump folder, and ${day} is a day such as 20230202.

CREATE EXTERNAL TABLE src (id STRING, amount DECIMAL(38,18), created TIMESTAMP, city STRING, tags STRING, more STRING)
STORED AS MONGODB
LOCATION '${shop}'
OPTIONS (collection 'orders', mapping '
  {"name":"_id","type":"string"}
  {"name":"amount","type":"decimal"}
  {"name":"createdAt","type":"date"}
  {"name":"address.city","type":"document.string"}
  {"name":"tags","type":"array","splitter":","}
  {"name":"more","type":"combine"}');

CREATE EXTERNAL TABLE lake (id STRING, amount DECIMAL(38,18), region STRING, tags STRING, more STRING, pt STRING)
STORED AS PARQUET PARTITIONED BY (pt) LOCATION 'lake/orders/';

INSERT OVERWRITE lake PARTITION (pt='${day}')
SELECT s.id, s.amount, r.region, s.tags, s.more
FROM src s LEFT JOIN 'examples/data/regions.csv' r ON s.city = r.city
WHERE to_char(s.created, '%Y%m%d') = '${day}';

SELECT * FROM lake WHERE pt = '${day}' ORDER BY id;
