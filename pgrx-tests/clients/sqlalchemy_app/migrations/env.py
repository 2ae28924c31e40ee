from alembic import context

from models import Base, engine


def include_name(name, type_, parent_names):
    """Keeps autogenerate from dropping what pg_ttl added."""
    if type_ == "column":
        return name != "_ts"
    if type_ == "index":
        return not name.endswith("_ttl_idx")
    return True


with engine.connect() as connection:
    context.configure(connection=connection, target_metadata=Base.metadata, include_name=include_name)
    with context.begin_transaction():
        context.run_migrations()
