import uuid

import django.db.models.deletion
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import lineage.db.deletion
import lineage.fields
import lineage.triggers


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('auth', '0012_alter_user_first_name_max_length'),
        ('lineage', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='IdempotentWrite',
            fields=[
                ('key_hash', lineage.fields.DigestField(primary_key=True, serialize=False)),
                ('body_hash', lineage.fields.DigestField()),
                ('result_id', models.UUIDField(null=True)),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Dashboard',
            fields=[
            ],
            options={
                'verbose_name_plural': 'dashboard',
                'proxy': True,
                'default_permissions': (),
                'indexes': [],
                'constraints': [],
            },
            bases=('lineage.organization',),
        ),
        migrations.CreateModel(
            name='Key',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('name', models.CharField(blank=True, help_text='The application that uses it.', max_length=100)),
                ('scopes', models.JSONField()),
                ('hash', models.CharField(editable=False, unique=True)),
                ('start', models.CharField(editable=False, unique=True, verbose_name='starts with')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('created_by', models.CharField(editable=False)),
                ('revoked_at', models.DateTimeField(editable=False, null=True)),
                ('revoked_by', models.CharField(blank=True, editable=False)),
                ('organization', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='keys', to='lineage.organization')),
            ],
            options={
                'verbose_name': 'API key',
                'ordering': ['-created_at'],
                'default_permissions': ['add', 'change', 'view'],
            },
        ),
        migrations.CreateModel(
            name='ReplayRun',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now, verbose_name='started')),
                ('by', models.CharField()),
                ('purpose', models.CharField()),
                ('selection', models.CharField(help_text='Which calls were chosen, in words.')),
                ('ticket', models.UUIDField(blank=True, help_text='The form it came from.', null=True, unique=True)),
                ('provider', models.CharField()),
                ('model', models.CharField(blank=True, help_text="Blank keeps each call's own.")),
                ('concurrency', models.PositiveSmallIntegerField()),
                ('runner', models.UUIDField(blank=True, help_text='The process that may send.', null=True)),
                ('lease_until', models.DateTimeField(blank=True, null=True)),
                ('stopped_because', models.CharField(blank=True)),
                ('organization', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='replay_runs', to='lineage.organization')),
                ('prompt', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='lineage.prompt')),
            ],
            options={
                'verbose_name': 'replay',
                'ordering': ['-id'],
            },
        ),
        migrations.CreateModel(
            name='Replay',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('state', models.CharField(choices=[('waiting', 'Waiting'), ('done', 'Done'), ('failed', 'Failed'), ('skipped', 'Skipped')], default='waiting')),
                ('cause', models.CharField(blank=True, help_text='Why it failed or was skipped. Never content.')),
                ('change', models.FloatField(default=0, help_text='The share of words that differ.')),
                ('tools_changed', models.BooleanField(default=False)),
                ('candidate', lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='lineage.attempt')),
                ('original', lineage.fields.OwnerForeignKey(db_constraint=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='replays', to='lineage.attempt')),
                ('run', lineage.fields.OwnerForeignKey(db_constraint=False, db_index=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='replays', to='muniment.replayrun')),
            ],
            options={
                'verbose_name': 'replayed call',
            },
        ),
        migrations.CreateModel(
            name='Grant',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now, editable=False, verbose_name='granted')),
                ('group', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='auth.group', verbose_name='role')),
                ('organization', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='grants', to='lineage.organization')),
                ('user', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='muniment_grants', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'verbose_name': 'role',
                'permissions': [('browse', 'Can see subjects, threads and calls, without their content'), ('read_content', 'Can read messages, inputs and labels'), ('read_restricted', 'Can read restricted content too'), ('ask_for_hold', 'Can ask for a hold'), ('hold', 'Can place and release holds and restrictions'), ('export', "Can export a subject's data"), ('erase', 'Can log, approve and carry out erasures and other requests'), ('set_retention', 'Can sign off retention and require approvals'), ('audit', 'Can see the access log, requests, holds, receipts, retention and seals'), ('administer', 'Can grant roles, manage keys and choose the tier')],
                'default_permissions': (),
                'constraints': [models.UniqueConstraint(fields=('user', 'organization', 'group'), name='grant_is_unique', violation_error_message='This person already has that role there.')],
            },
        ),
        migrations.CreateModel(
            name='HoldRequest',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('reason', models.TextField()),
                ('asked_by', models.CharField()),
                ('asked_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('outcome', models.CharField(choices=[('waiting', 'Waiting'), ('placed', 'Placed'), ('declined', 'Declined')], default='waiting')),
                ('decided_by', models.CharField(blank=True)),
                ('decided_at', models.DateTimeField(blank=True, null=True)),
                ('thread', lineage.fields.OwnerForeignKey(db_constraint=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='hold_requests', to='lineage.thread')),
            ],
            options={
                'verbose_name': 'request for a hold',
                'verbose_name_plural': 'requests for a hold',
                'ordering': ['id'],
                'default_permissions': (),
                'constraints': [lineage.fields.CascadeConstraint(field='thread', name='hold_request_goes_with_thread'), models.UniqueConstraint(condition=models.Q(('outcome', 'waiting')), fields=('thread',), name='one_hold_request_waits')],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name='key',
            trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{revoked_at,revoked_by}'::text[] <> to_jsonb(OLD) - '{revoked_at,revoked_by}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only revoked_at, revoked_by may change'; END IF; RETURN NEW;", hash='f1c84c327b9aaffec2b43ab9ccce3eaf9fc00609', operation='UPDATE', pgid='pgtrigger_frozen_893c3', table='muniment_key', when='BEFORE')),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name='key',
            trigger=pgtrigger.compiler.Trigger(name='stays_revoked', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.revoked_at IS NOT NULL)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a revoked key stays revoked';", hash='4aa09569bc28f7afc162d816149b0e084e24125d', operation='UPDATE', pgid='pgtrigger_stays_revoked_6cdea', table='muniment_key', when='BEFORE')),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name='key',
            trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='8ae2134fcea4c5ea45f888a495c74424e8d5d1e0', operation='DELETE', pgid='pgtrigger_no_delete_a84ac', table='muniment_key', when='BEFORE')),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name='key',
            trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='e4df97f6393e31a73c94f9f64de02ca5e93bfc92', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_369e0', table='muniment_key', when='BEFORE')),
        ),
        migrations.AddConstraint(
            model_name='replay',
            constraint=models.UniqueConstraint(fields=('run', 'original'), name='replayed_once_a_run'),
        ),
        migrations.AddConstraint(
            model_name='replay',
            constraint=lineage.fields.CascadeConstraint(field='run', name='replay_goes_with_run'),
        ),
        migrations.AddConstraint(
            model_name='replay',
            constraint=lineage.fields.CascadeConstraint(field='original', name='replay_goes_with_call'),
        ),
    ]
