"""Tables whose models say nothing of the column and the index that pg_ttl adds."""

from datetime import datetime

from sqlalchemy import DateTime, Text, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

# libpq's variables say where the server is.
engine = create_engine("postgresql+psycopg://")


class Base(DeclarativeBase):
    pass


class Cart(Base):
    __tablename__ = "carts"
    token: Mapped[str] = mapped_column(Text, primary_key=True)
    items: Mapped[int]


class Invite(Base):
    __tablename__ = "invites"
    code: Mapped[str] = mapped_column(Text, primary_key=True)
    expires_at: Mapped[datetime] = mapped_column(DateTime(timezone=True))
