# Every target installs what it lacks, apart from Rust. PG_CONFIG names the server; the default is PostgreSQL 15.
export PG_CONFIG DESTDIR

.PHONY: demo psql test regress lint install package bench schema

demo psql test regress lint install package bench schema:
	@scripts/$@.sh $(ARGS)
